from squares import squares


def test_in_processes():
    assert squares(4) == [0, 1, 4, 9]


def test_in_a_temporary_folder(tmp_path):
    (tmp_path / "squares").write_text(str(squares(2)))
    assert (tmp_path / "squares").read_text() == "[0, 1]"
