from examples import graph_network


def test_the_edges_tell_what_the_features_cannot(capsys):
    graph_network.main(["--quick"])
    without, with_edges = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert without < 0.7 and with_edges > 0.85
