import minigrad as mg
from examples import export_digits


def test_quick_mode_predicts_in_onnx_runtime(tmp_path, capsys):
    with mg.use_kernels("numpy"):
        export_digits.main(["--quick", "--output", str(tmp_path / "digits.onnx")])
    accuracy, gap = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert accuracy > 0.85 and gap < 1e-4
