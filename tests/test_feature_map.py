import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "feature_map.py"


def test_training_raises_the_evidence_and_lowers_held_out_error(capsys):
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    _, first, *_, last = (line.split() for line in capsys.readouterr().out.splitlines())
    assert float(last[1]) > float(first[1]) + 50
    assert float(last[2]) < 2 * example["NOISE"] < float(first[2]) / 2
