import pytest

from orchestrator.model import gpus

# The driver's name first, and then spellings from stages, test lists, recipes and Slurm.
SPELLINGS = {
    "GB300": ["NVIDIA GB300", "gb300", "GB300_NVL72", "gb300nvl72"],
    "GB200": ["NVIDIA GB200", "gb200", "DGX GB200"],
    "GB10": ["NVIDIA GB10"],
    "B300": ["NVIDIA B300 SXM6 AC", "b300", "DGX_B300"],
    "B200": ["NVIDIA B200", "DGX_B200", "B200_PCIe", "8xB200"],
    "GH200": ["NVIDIA GH200 480GB", "NVIDIA GH200 144G HBM3e", "gh200"],
    "H200": ["NVIDIA H200", "NVIDIA H200 NVL", "nvidia_h200_nvl"],
    "H100": [
        "NVIDIA H100 80GB HBM3",
        "NVIDIA H100 PCIe",
        "NVIDIA H100 NVL",
        "DGX_H100",
        "h100-80gb",
        "H100SXM5",
    ],
    "H20": ["NVIDIA H20", "NVIDIA H20-3e", "NVIDIA H20 NVL16"],
    "A100": ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "a100x8"],
    "A10": ["NVIDIA A10", "NVIDIA A10G"],
    "L40S": ["NVIDIA L40S", "l40s"],
    "L40": ["NVIDIA L40"],
    "L4": ["NVIDIA L4"],
    "T4": ["Tesla T4"],
    "RTX PRO 6000": ["NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTXPro6000", "rtx_pro_6000"],
    "RTX 6000 Ada": ["NVIDIA RTX 6000 Ada Generation", "RTX_6000_Ada"],
    "RTX A6000": ["NVIDIA RTX A6000", "a6000"],
    "RTX A5000": ["NVIDIA RTX A5000", "a5000"],
    "RTX 5000 Ada": ["NVIDIA RTX 5000 Ada Generation"],
    "RTX 3080": ["NVIDIA GeForce RTX 3080 Ti"],
    "V100": ["Tesla V100-SXM2-32GB", "Tesla V100S-PCIE-32GB"],
    "P100": ["Tesla P100-PCIE-16GB"],
    "RTX 5090": ["NVIDIA GeForce RTX 5090", "RTX5090"],
}
UNKNOWN = [
    *("", "GPU", "CPU", "none", "Blackwell", "RTX6000", "RTXPro6000D", "[N/A]", "[Unknown Error]"),
    *("NVIDIA Graphics Device", "NVIDIA L20X", "NVIDIA PG509-210", "NVIDIA RTX A400", "NVIDIA RTX A1000"),
]


@pytest.mark.parametrize("kind", SPELLINGS)
def test_each_spelling_is_of_its_kind_alone(kind):
    for spelling in SPELLINGS[kind]:
        assert gpus.kinds(spelling) == {kind}, spelling
        differing = {other for other, (name, *_) in SPELLINGS.items() if gpus.differs(spelling, name)}
        assert differing == SPELLINGS.keys() - {kind}, spelling


@pytest.mark.parametrize("name", UNKNOWN)
def test_a_name_that_is_not_recognised_differs_from_nothing(name):
    assert not gpus.differs(name, "NVIDIA H200")
    assert not gpus.differs("H200", name)
    assert not gpus.matches(name, name)


def test_a_stage_may_name_several_kinds():
    assert not gpus.differs("H100/H200", "NVIDIA H200")
    assert gpus.differs("H100/H200", "NVIDIA B200")
