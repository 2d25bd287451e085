"""What `access` grants, by the role's policy and by the client's check before it submits."""

import pytest

from rankyard.components import AccessSettings
from rankyard.components.iam.access import access_statements
from rankyard.components.iam.policies import Account
from rankyard.runner.backends.batch.planning.fit import is_granted
from tests.support.account import example_outputs
from tests.support.iam import allows

KEYS = ["corpus", "corpus/a.txt", "corpus-private/a.txt", "corpus.bak", "other"]


def policy(**access):
    return {"Statement": access_statements(AccessSettings(**access), Account("1", "us-east-1"))}


@pytest.mark.parametrize(
    ("grant", "keys", "listings"),
    [
        ("s3://data/corpus", KEYS[:2], ["corpus/"]),
        ("s3://data/corpus/", KEYS[1:2], ["corpus/"]),
        ("s3://data/corpus/*", KEYS[1:2], ["corpus/"]),
        ("s3://data/corpus*", KEYS[:4], ["corpus", "corpus/", "corpus-private/"]),
        ("s3://data", KEYS, ["", "corpus", "corpus/", "corpus-private/"]),
    ],
)
def test_a_grant_is_that_file_or_folder_unless_it_asks_for_a_prefix(grant, keys, listings):
    for action, key in (("GetObject", "read"), ("PutObject", "write"), ("DeleteObject", "write")):
        granted = policy(**{key: [grant]})
        assert [each for each in KEYS if allows(granted, f"s3:{action}", f"arn:aws:s3:::data/{each}")] == keys
        assert not allows(granted, f"s3:{action}", "arn:aws:s3:::data-private/corpus/a.txt")
    prefixes = ("", "corpus", "corpus/", "corpus-private/")
    assert [
        each for each in prefixes if allows(granted, "s3:ListBucket", "arn:aws:s3:::data", {"s3:prefix": each})
    ] == listings
    # To the client, an input that is named corpus may be the folder.
    outputs = example_outputs(readable=[grant])
    assert {each for each in KEYS if is_granted(f"s3://data/{each}", outputs, "cpu")} == {"corpus", *keys}
    assert is_granted("s3://data/corpus*", outputs, "cpu") == ("corpus.bak" in keys)


@pytest.mark.parametrize("grant", ["s3://data*", "s3://data/*/a", "s3://data/a**", "s3://data/a?", "s3://data/${x}"])
def test_no_other_pattern_is_taken(grant):
    with pytest.raises(ValueError, match="no wildcard but a last"):
        AccessSettings(read=[grant])
