//! Which addresses are on the public internet. Webhooks and agents are kept from the others by default.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// The special-purpose ranges, and the address of Azure's platform. In IPv6, everything outside 2000::/3 is one too.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges
        .split_whitespace()
        .map(|range| range.parse().expect("the ranges are well-formed"))
        .collect()
});

pub fn is_public(address: IpAddr) -> bool {
    let address = behind_nat64(address.to_canonical());
    !NOT_PUBLIC.iter().any(|range| range.contains(&address))
}

/// An address in 64:ff9b::/96 stands for the IPv4 address in its last four bytes.
fn behind_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        _ => address,
    }
}
