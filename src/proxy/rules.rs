//! Hosts, and the rules of `--allow-net`. Nothing here does I/O.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::Uri;
use ipnet::IpNet;

use crate::addresses::is_public;

const MAX_NAME_BYTES: usize = 253;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// Each host has one spelling: a name is in lower case with no final dot, and an IPv4 address is never inside an IPv6 one.
#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        let in_brackets = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = in_brackets.unwrap_or(text).parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
            !label.is_empty() && label.chars().all(is_plain)
        };
        // Resolvers take such a name as `127.1` for an address.
        let is_number = name.chars().all(|c| c.is_ascii_digit() || c == '.');
        (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_number)
            .then(|| Self::Name(name.to_ascii_lowercase()))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// As a certificate or a resolver has it, with no brackets.
    pub fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
            _ => formatter.write_str(&self.bare()),
        }
    }
}

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// With no port in it, the URL's scheme decides.
    pub fn of_url(url: &Uri) -> Option<Self> {
        let usual = usual_port(url.scheme_str() != Some("http"));
        Some(Self {
            host: Host::parse(url.host()?)?,
            port: url.port_u16().unwrap_or(usual),
        })
    }

    /// The value of a request's `Host`.
    pub(super) fn authority(&self, is_tls: bool) -> String {
        if self.port == usual_port(is_tls) {
            return self.host.to_string();
        }
        self.to_string()
    }
}

fn usual_port(is_tls: bool) -> u16 {
    if is_tls { HTTPS_PORT } else { HTTP_PORT }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Address(address.ip().to_canonical()),
            port: address.port(),
        }
    }
}

/// Reads the host of a secret.
impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mend =
            "name a host, as in api.example.com or localhost:8080, with no scheme, path or `*`";
        let (host, port) = split_port(text).ok_or(mend)?;
        let host = Host::parse(host).ok_or(mend)?;
        if host.is_loopback() && port.is_none() {
            return Err("on loopback, name the port too");
        }
        let port = port.unwrap_or(HTTPS_PORT);
        Ok(Self { host, port })
    }
}

impl Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// An IPv6 address can have a port only if it is in brackets.
fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            Some((host, Some(port.parse().ok().filter(|port| *port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

/// One value of `--allow-net`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    hosts: Hosts,
    /// `None` allows all.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    None,
    Any,
    Public,
    One(Host),
    /// The names with this ending, which starts with a dot.
    Below(String),
    Range(IpNet),
}

impl Rule {
    pub const ANY: Self = Self::everywhere(Hosts::Any);
    pub const PUBLIC: Self = Self::everywhere(Hosts::Public);

    const fn everywhere(hosts: Hosts) -> Self {
        Self { hosts, port: None }
    }

    pub fn allows_nothing(&self) -> bool {
        self.hosts == Hosts::None
    }
}

impl Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::None => "no address".to_owned(),
            Hosts::Any => "any address".to_owned(),
            Hosts::Public => "public addresses".to_owned(),
            Hosts::One(host) => host.to_string(),
            Hosts::Below(ending) => format!("*{ending}"),
            Hosts::Range(range) => range.to_string(),
        };
        match (self.port, &self.hosts) {
            (None, _) => formatter.write_str(&hosts),
            (Some(port), Hosts::One(_) | Hosts::Below(_)) => write!(formatter, "{hosts}:{port}"),
            (Some(port), _) => write!(formatter, "{hosts} at port {port}"),
        }
    }
}

impl From<Target> for Rule {
    fn from(Target { host, port }: Target) -> Self {
        Self {
            hosts: Hosts::One(host),
            port: Some(port),
        }
    }
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mend = "use none, public, any, or hosts such as pypi.org, *.example.com, db:5432 or 10.0.0.0/8, with no scheme";
        let (hosts, port) = split_port(text).ok_or(mend)?;
        let parent = hosts.strip_prefix("*.").and_then(Host::parse);
        let hosts = match (&*hosts.to_ascii_lowercase(), parent, hosts.parse()) {
            ("none", ..) => Hosts::None,
            ("any", ..) => Hosts::Any,
            ("public", ..) => Hosts::Public,
            (_, Some(Host::Name(parent)), _) => Hosts::Below(format!(".{parent}")),
            (.., Ok(range)) => Hosts::Range(range),
            _ => Hosts::One(Host::parse(hosts).ok_or(mend)?),
        };
        Ok(Self { hosts, port })
    }
}

/// What no rule allows is refused. Where a method gets no port, any will do.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules(pub Vec<Rule>);

impl Rules {
    pub fn allow_everything(&self) -> bool {
        self.0.contains(&Rule::ANY)
    }

    /// A name that passes here may have any address, since the operator chose it.
    pub(super) fn allow(&self, host: &Host, port: Option<u16>) -> bool {
        self.at(port).any(|hosts| match (hosts, host) {
            (Hosts::Any, _) => true,
            (Hosts::One(one), _) => one == host,
            (Hosts::Below(ending), Host::Name(name)) => name.ends_with(ending),
            (Hosts::Public, Host::Address(address)) => is_public(*address),
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        })
    }

    /// Whether another name may be looked up, to judge it by its addresses. A lookup tells the name to its
    /// domain's servers, so it is a way out by itself.
    pub(super) fn may_look_up(&self, host: &Host, port: Option<u16>) -> bool {
        host.is_loopback() || self.at(port).any(|hosts| *hosts == Hosts::Public)
    }

    fn at(&self, port: Option<u16>) -> impl Iterator<Item = &Hosts> {
        let fits = move |rule: &&Rule| rule.port.zip(port).is_none_or(|(its, asked)| its == asked);
        self.0.iter().filter(fits).map(|rule| &rule.hosts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(list: &str) -> Rules {
        Rules(list.split(',').map(|rule| rule.parse().unwrap()).collect())
    }

    #[test]
    fn each_rule_allows_its_own_and_no_more() {
        for (list, allowed, refused) in [
            ("none", "", "none:1 1.1.1.1:443 127.0.0.1:80"),
            ("any", "a.test:1 10.0.0.1:2 [::1]:3", ""),
            ("any:443", "a.test:443", "a.test:80"),
            (
                "public",
                "1.1.1.1:53 [2606:4700::1]:443 [::ffff:8.8.8.8]:1",
                "0.0.0.0:1 127.0.0.1:1 10.0.0.1:1 169.254.169.254:80 192.168.0.1:1 100.64.0.1:1 [::1]:1 [::]:1 \
                 [fe80::1]:1 [fd00::1]:1 [::ffff:10.0.0.1]:1 [64:ff9b::a00:1]:1 198.18.0.1:1 unresolved.test:1",
            ),
            (
                "PyPI.org,*.example.com,db:5432",
                "pypi.org:443 PYPI.ORG.:80 a.example.com:1 a.b.example.com:1 db:5432",
                "a.pypi.org:443 pypi.org.test:443 example.com:1 badexample.com:1 db:5433 1.1.1.1:443",
            ),
            (
                "10.1.0.0/16:22,fd00::/8,::1,[fe80::1]:80",
                "10.1.2.3:22 [::ffff:10.1.2.3]:22 [fd00::5]:1 [::1]:9 [fe80::1]:80",
                "10.1.2.3:23 10.2.0.1:22 127.0.0.1:9 [fe80::1]:81",
            ),
        ] {
            for (targets, expected) in [(allowed, true), (refused, false)] {
                for text in targets.split_whitespace() {
                    let Target { host, port } = text.parse().unwrap();
                    assert_eq!(
                        rules(list).allow(&host, Some(port)),
                        expected,
                        "{list}: {text}"
                    );
                }
            }
        }
    }

    #[test]
    fn only_public_has_unlisted_names_looked_up() {
        let name = Host::parse("data.example.com").unwrap();
        assert!(rules("db,public").may_look_up(&name, Some(1)));
        assert!(!rules("public:443").may_look_up(&name, Some(1)));
        assert!(!rules("db,10.0.0.0/8").may_look_up(&name, None));
    }

    #[test]
    fn what_is_no_host_is_no_rule() {
        for text in [
            "", "*", "*.", "a.*.b", "http://a", "a/b", "a:0", "a:65536", "a:", "a..b", "127.1",
            "a b", "[a]",
        ] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
