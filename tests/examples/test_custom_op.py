from examples import custom_op


def test_each_wrong_rule_is_found_and_the_right_one_passes(capsys):
    custom_op.main(["--quick"])
    forgets, sign, tape, right = capsys.readouterr().out.split("--- ")[1:]
    assert "the backward rule of unit_rows for its input 'x' is wrong" in forgets
    assert "The sign is wrong" in sign
    assert "the backward rule of unit_rows has a wrong derivative" in tape
    assert "gradcheck passed" in right
