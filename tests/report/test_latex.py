import re
import shutil
import subprocess

import pytest

from study.report.latex import latex
from study.report.sheet import Sheet

LABEL = 'θ₁ (σ² → ∞) "a--b" √n ± 5 °C ς Α 10⁻⁴ ^~\\ <x> !` 5% of $1 & #2_{} [é]*'
ROWS = [[f"group {i // 10}", str(i), *(f"-{i}.{j:03} (0.012)*" for j in range(20))] for i in range(100)]
LARGE = Sheet(LABEL, ["group", "row", *(f"Coverage if failures miss {j}" for j in range(20))], ROWS, 2, "A note.")


def test_a_large_table_is_split_with_every_entry_beside_its_keys():
    text = latex([LARGE])
    entries = re.findall(r"\$-\$(\d+)\.(\d+) ", text)
    assert sorted((int(i), int(j)) for i, j in entries) == [(i, j) for i in range(100) for j in range(20)]
    assert all(row == i for row, i in re.findall(r" & (\d+) & \$-\$(\d+)\.", text))
    assert text.count("\\midrule\ngroup ") == text.count("\\midrule") > 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_tables_compile_and_stay_on_the_page(tmp_path):
    tables = latex([Sheet("", [LABEL, "bias"], [["[1]", "0.1"], ["*", ""]], 1), LARGE, LARGE, LARGE])
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "a.tex").write_text(document, "utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True)
    assert not re.findall(rb"^!.*|Overfull.*|Float too large.*", done.stdout, re.MULTILINE)
    assert done.returncode == 0
