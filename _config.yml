# Jupyter Book 1. `make book` builds from clean, with warnings as errors, into _build/html.
title: Hyperspheres and neighbours
project: ihc_jax
author: the ihc_jax contributors
only_build_toc_files: true
exclude_patterns: [".*", _build, build, dist, shared, "**.ipynb_checkpoints"]

execute:
  execute_notebooks: force  # The execution cache would not notice a change in the package.
  timeout: 900
  show_tb: true
  stderr_output: warn

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath, smartquotes]

html:
  favicon: book/static/icon.svg

latex:
  use_jupyterbook_latex: false

sphinx:
  local_extensions:
    book_extension: scripts
  recursive_update: true
  config:
    # Jupyter Book's own list includes Thebe, whose script raises an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx.ext.viewcode
      - sphinx-mathjax-offline
      - book_extension
    language: en
    numfig: false  # "Fig. 1" always means the paper's.
    myst_heading_anchors: 3
    nb_merge_streams: true
    nb_render_markdown_format: myst  # Computed prose may hold formulas, tables and links.
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    autodoc_typehints: none
    autodoc_default_options:
      members: true
      exclude-members: set_fit_request,set_partial_fit_request,set_score_request
    default_role: literal
    napoleon_use_ivar: true
    strip_signature_backslash: true  # Without it, an attribute such as classes_ loses its underscore.
    napoleon_use_rtype: false
    toc_object_entries_show_parents: hide
    copybutton_prompt_text: ">>> |\\.\\.\\. |\\$ "
    copybutton_line_continuation_character: "\\"
    copybutton_prompt_is_regexp: true
    html_show_copyright: false
    html_use_index: false
    html_domain_indices: false
    html_static_path: [book/static]
    html_css_files: [book.css]
    html_context: {default_mode: auto}
    html_theme_options:
      navbar_persistent: []
      footer_content_items: []
