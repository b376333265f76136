//! Which addresses webhooks may use.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::addresses::is_public;

/// One value of `--push-allow`.
#[derive(Clone, Debug, PartialEq)]
pub enum Allowed {
    Host(String),
    Range(IpNet),
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        {
            Ok(range) => Ok(Self::Range(range)),
            Err(_) if is_name => Ok(Self::Host(text.trim_end_matches('.').to_owned())),
            Err(_) => Err(
                "use a host name, an address or a range such as 10.0.0.0/8, with no scheme or port",
            ),
        }
    }
}

/// With an empty list, any public address is allowed.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard(pub Vec<Allowed>);

impl Allowed {
    fn names(&self, host: &str) -> bool {
        matches!(self, Self::Host(name) if name.eq_ignore_ascii_case(host.trim_end_matches('.')))
    }
}

impl Guard {
    pub fn allows(&self, host: &str, address: IpAddr) -> bool {
        let address = address.to_canonical();
        if self.0.is_empty() {
            return is_public(address);
        }
        self.0.iter().any(|allowed| {
            allowed.names(host)
                || matches!(allowed, Allowed::Range(range) if range.contains(&address))
        })
    }

    /// Whether `host` is worth looking up.
    pub fn could_allow(&self, host: &str) -> bool {
        self.0.is_empty()
            || self
                .0
                .iter()
                .any(|allowed| allowed.names(host) || matches!(allowed, Allowed::Range(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(list: &[&str], host: &str, address: &str) -> bool {
        Guard(list.iter().map(|text| text.parse().unwrap()).collect())
            .allows(host, address.parse().unwrap())
    }

    #[test]
    fn by_default_only_public_addresses_pass() {
        let special = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.255.0.1 169.254.169.254 172.16.0.1 172.31.255.255 \
            192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 \
            64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1 fc00::1 fd00:ec2::254 fe80::1 ff02::1 \
            168.63.129.16 64:ff9b::168.63.129.16 64:ff9b::169.254.169.254 64:ff9b:1::8.8.8.8";
        for address in special.split_whitespace() {
            assert!(!allows(&[], "host", address), "{address}");
        }
        for address in [
            "1.1.1.1",
            "172.32.0.1",
            "100.128.0.1",
            "223.255.255.1",
            "::ffff:8.8.8.8",
            "2606:4700::1",
            "64:ff9b::8.8.8.8",
            "168.63.129.17",
        ] {
            assert!(allows(&[], "host", address), "{address}");
        }
    }

    #[test]
    fn a_list_replaces_the_default() {
        let list = ["Hooks.Internal", "10.1.0.0/16", "::1"];
        assert!(allows(&list, "hooks.internal.", "192.168.0.1"));
        assert!(allows(&list, "other", "::ffff:10.1.2.3"));
        assert!(allows(&list, "other", "::1"));
        assert!(!allows(&list, "other", "10.2.0.1"));
        assert!(!allows(&list, "evil-hooks.internal", "1.1.1.1"));
    }
}
