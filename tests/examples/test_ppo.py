from examples import ppo


def test_quick_mode_balances_the_pole_far_longer_than_chance(capsys):
    ppo.main(["--quick"])  # random pushes last about 22 steps
    assert float(capsys.readouterr().out.split()[-1]) > 60
