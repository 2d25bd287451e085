"""What an input's listing is used for."""

from rankyard.runner.contract.storage.listings import share_of


def test_nodes_divide_files_by_size():
    sizes = dict(zip("abcd", (1, 9, 4, 4), strict=True))
    assert [share_of(sizes, index, 2) for index in range(2)] == [{"b"}, {"a", "c", "d"}]
