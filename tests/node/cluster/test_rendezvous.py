"""Joining the main node, with peers that are ours and peers that are not."""

import json
import queue
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.node.cluster.link import Link, NotAuthenticated, authenticate_child, authenticate_to_main
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.main.coordinator import Coordinator
from tests.support.needs import in_new_network

KEY = b"k" * 32
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
values = st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner), max_leaves=4)
messages = st.dictionaries(st.sampled_from(["nonce", "node", "proof", "type"]), values)


def greet(child_key):
    ours, theirs = socket.socketpair()
    with ThreadPoolExecutor() as threads, theirs:
        child = threads.submit(authenticate_to_main, theirs, child_key, 2)
        with ours:
            node = authenticate_child(ours, KEY, attempt=3)
        return node, child.result()


def test_both_ends_must_hold_the_key_and_the_main_node_gives_the_attempts_number():
    assert greet(KEY) == (2, 3)
    with pytest.raises(NotAuthenticated):
        greet(b"wrong")


def test_a_child_takes_no_orders_from_a_main_node_without_the_key():
    ours, theirs = socket.socketpair()
    theirs.sendall(b'{"nonce": "1", "attempt": 1}\n{"proof": "0"}\n')
    with pytest.raises(NotAuthenticated):
        authenticate_to_main(ours, KEY, 1)


@seeded
@given(st.binary(max_size=600) | messages.map(lambda message: json.dumps(message).encode() + b"\n"))
def test_nothing_else_is_admitted(content):
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(NotAuthenticated):
        theirs.sendall(content)
        theirs.shutdown(socket.SHUT_WR)
        authenticate_child(ours, KEY, 1)


def test_a_peer_that_says_nothing_is_dropped():
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(NotAuthenticated):
        authenticate_child(ours, KEY, 1, timeout=0.1)


@seeded
@given(st.lists(values, max_size=4), st.binary(max_size=20).filter(lambda junk: b"type" not in junk))
def test_messages_arrive_whole_and_in_order_and_junk_ends_the_link(sent, junk):
    (ours, theirs), arrived = socket.socketpair(), queue.SimpleQueue()
    Link(ours, 25).listen(arrived.put)
    with theirs:
        for value in sent:
            Link(theirs, 25).send("note", value=value)
        theirs.sendall(junk)
    assert [arrived.get(timeout=10)["value"] for _ in sent] == sent
    assert arrived.get(timeout=10)["type"] == "lost"


def test_when_two_of_three_nodes_join_the_third_is_named_and_strangers_hold_nobody_up():
    spec = Spec("run", ["p"], nodes=3, ranks_per_node=1, store="", key="", join_timeout=1)
    coordinator, listener = Coordinator(spec, Log()), socket.create_server(("127.0.0.1", 0))
    coordinator.accept_from(listener, KEY, 1)
    silent, wrong, *joined = (socket.create_connection(listener.getsockname()) for _ in range(4))
    with pytest.raises(NotAuthenticated):
        authenticate_to_main(wrong, b"wrong", 1)
    for node, connection in zip((0, 2), joined, strict=True):
        authenticate_to_main(connection, KEY, node)
        link = Link(connection, 25)
        link.listen(lambda _, link=link: link.send("finished", failure=None, account={}))
    with silent:
        failure = coordinator.run(on_join=pytest.fail, on_launch=pytest.fail)
    assert (failure.kind, failure.node) == ("join", 1) and "2 of 3 nodes joined" in failure.message


@pytest.mark.slow
def test_the_interface_is_the_one_that_holds_the_address_whatever_its_name():
    script = """
    ip link set lo up && ip link add ecs-eth0 type veth peer name ens5
    ip addr add 169.254.172.2/22 dev ecs-eth0 && ip link set ecs-eth0 up
    ip addr add 10.0.0.5/24 dev ens5 && ip link set ens5 up && sleep 1.5 && exec "$@"
    """
    ask = (
        "from rankyard.runner.node.cluster.interfaces import *; print(interface_with('10.0.0.5'), outward_interface())"
    )
    said = subprocess.check_output([*in_new_network(), "sh", "-c", script, "sh", sys.executable, "-c", ask], text=True)
    assert said.split() == ["ens5", "ens5"]
