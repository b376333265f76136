from squares import square


def test_that_fails():
    assert square(3) == 6
