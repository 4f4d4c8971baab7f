format: jb-book
root: book/index
parts:
  - caption: Learn
    chapters:
      - {file: notebooks/01-neighbours, title: 1. Neighbours and distance}
      - {file: notebooks/02-hyperspheres, title: 2. Hyperspheres}
      - {file: book/playground, title: Playground}
  - caption: Replicate
    chapters:
      - {file: notebooks/03-study, title: 3. The study}
      - {file: notebooks/04-verdict, title: 4. The verdict}
      - {file: notebooks/05-confirmation, title: 5. The test on new data}
      - {file: notebooks/06-choices, title: 6. Unstated choices}
  - caption: Go beyond
    chapters:
      - {file: notebooks/07-fixed-memory, title: 7. Fixed memory}
      - {file: notebooks/08-drift, title: 8. Drift}
      - {file: notebooks/09-selection, title: 9. Learned spheres}
      - {file: notebooks/10-noise-and-k, title: 10. Noise and k}
      - {file: notebooks/11-features, title: 11. Useless features}
      - {file: notebooks/12-choosing, title: 12. Choosing a metric}
      - {file: notebooks/13-accuracy, title: 13. The most accurate model}
  - caption: Use
    chapters:
      - {file: notebooks/14-speed, title: 14. Speed}
      - {file: notebooks/15-your-data, title: 15. Your own data}
      - {file: notebooks/16-your-metric, title: 16. Your own metric}
      - {file: notebooks/17-numbers, title: 17. Predicting numbers}
      - {file: notebooks/18-embeddings, title: 18. Embeddings}
      - {file: book/guide, title: From other libraries}
      - {file: book/related, title: Related work}
      - {file: book/limits, title: Limits}
  - caption: Reference
    chapters:
      - file: book/glossary
      - file: book/api
        sections:
          - file: book/api/estimators
          - file: book/api/functions
          - file: book/api/core
          - file: book/api/stream
          - file: book/api/metrics
          - file: book/api/data
          - file: book/api/study
          - file: book/api/plots
      - {file: book/cli, title: Command line}
      - file: book/architecture
      - file: book/contributing
      - file: book/build
      - file: book/bibliography
