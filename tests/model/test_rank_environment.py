from orchestrator.model import rank_environment


def test_settings_are_kept_without_secrets_and_without_what_names_one_job():
    kept = ["UCX_TLS=rc,a=b", "NCCL_IB_PKEY=1", "PMIX_MCA_gds=hash", "OMP_NUM_THREADS="]
    dropped = [
        "NCCL_PLUGIN_TOKEN=x",
        "UCX_API_KEY=x",
        "PMIX_RANK=3",
        "PMIX_SERVER_URI4=x",
        "PATH=/",
        "UCX_A B=1",
    ]
    found = rank_environment.of_rank([*kept, *dropped, "PMIX_DSTORE_21_BASE_PATH=/x", "NCCL_DEBUG_FILE=/x"])
    assert [f"{name}={value}" for name, value in found.items()] == kept


def test_ranks_that_differ_are_told_by_role():
    ranks = [("gen", {"A": "1", "B": "x"}), ("gen", {"A": "1", "B": "y"}), ("ctx", {"A": "1"})]
    assert rank_environment.merged(ranks) == {"A": "1", "B": "ctx: (unset); gen: x | y"}
