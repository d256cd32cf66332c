"""The lab itself must not lose requests, because a lost one reads as a gate that passed too early."""

import json

from faults import sh
from kit import succeeded


def addresses(*selector):
    return [link["address"] for link in json.loads(sh("ip", "-json", "link", "show", *selector).stdout)]


def test_the_bridge_does_not_borrow_the_address_of_a_pods_port(operator):
    succeeded(operator().deploy(4))
    [bridge], ports = addresses("cni0"), addresses("master", "cni0")
    assert ports and bridge not in ports
