"""The paper's study with ten seeds: how far its counts and its verdicts hang on the shuffles."""

from benchmarks.harness import save
from ihc_jax import study

SEEDS = 10


def main() -> None:
    runs, claims, cells = [], [], []
    for seed in range(SEEDS):
        results = study.run(seed=seed, progress=False)
        best, judged = study.paper.best_metrics(results), study.paper.claims(results)
        runs.append(
            {
                "seed": seed,
                "verdict": study.paper.verdict(judged),
                "same": best["agrees"].sum(),
                "near": (best["shortfall"] <= 0.01).sum(),
                "tests": study.paper.stated_tests(results)["agrees"].sum(),
            }
        )
        print(runs[-1], flush=True)
        claims.append(judged[["agreed", "checked", "verdict"]].assign(seed=seed))
        cells.append(best.set_index(["dataset", "gravity"])["agrees"].astype(int))
    save(
        "seeds",
        runs=runs,
        claims=[row for one in claims for row in one.reset_index(names="claim").to_dict("records")],
        cells=sum(cells[1:], cells[0]).reset_index().to_dict("records"),
    )


if __name__ == "__main__":
    main()
