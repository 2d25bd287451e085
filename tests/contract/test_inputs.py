"""What an input's listing is used for."""

from rankyard.runner.contract.files import Entry
from rankyard.runner.contract.inputs import Listing, share_of


def test_nodes_divide_files_by_size():
    listing = Listing({name: Entry(size, "v") for name, size in zip("abcd", (1, 9, 4, 4), strict=True)}, single=False)
    assert [share_of(listing, index, 2) for index in range(2)] == [{"b"}, {"a", "c", "d"}]
