//! Answers the lookups of a program that does not use the proxy, in DNS over TCP.
//!
//! An allowed name gets a stand-in address of its own, so a connection to that shows which name was meant. A real
//! address would not, since many names share one.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rules::Host;
use super::session::{Place, Shared};

pub const PORT: u16 = 53;
/// The stand-ins are in 198.18.0.0/15, which is set aside for tests of networks and is routed nowhere.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const STAND_INS: u32 = (1 << 17) - 2;
const MAX_NAMES: usize = 1024;

const HEADER_BYTES: usize = 12;
const MAX_LABEL_BYTES: u8 = 63;
/// The type and the class of a question for an IPv4 address.
const IPV4: [u8; 4] = [0, 1, 0, 1];
/// The question's name, its type and class, a minute to live, and the length of an address.
const RECORD: [u8; 12] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4];
const NO_SUCH_NAME: u8 = 3;

/// The latest names that a process has looked up.
#[derive(Default)]
pub struct StandIns {
    given: VecDeque<(Ipv4Addr, Host)>,
    next: u32,
}

impl StandIns {
    fn address_of(&mut self, host: Host) -> Ipv4Addr {
        if let Some((address, _)) = self.given.iter().find(|(_, known)| *known == host) {
            return *address;
        }
        let address = Ipv4Addr::from_bits(FIRST_STAND_IN + self.next);
        self.next = (self.next + 1) % STAND_INS;
        self.given.truncate(MAX_NAMES - 1);
        self.given.push_front((address, host));
        address
    }

    pub fn host_at(&self, address: IpAddr) -> Option<Host> {
        let found = self.given.iter().find(|(given, _)| address == *given);
        found.map(|(_, host)| host.clone())
    }
}

pub async fn serve(shared: Arc<Shared>, _place: Place, mut stream: TcpStream) -> io::Result<()> {
    loop {
        let mut query = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut query).await?;
        let (name, question) = read_question(&query).ok_or(io::ErrorKind::InvalidData)?;
        let (mut code, mut record) = (NO_SUCH_NAME, Vec::new());
        if let Some(host) = Host::parse(&name)
            && shared.way_to(&host, None, "https").await.is_ok()
        {
            code = 0;
            if question.ends_with(&IPV4) {
                record.extend(RECORD);
                record.extend(shared.stand_ins.lock().address_of(host).octets());
            }
        }
        let records = u8::from(!record.is_empty());
        // The query's id, the flags of a recursive answer, and the counts of the four sections.
        let header = [
            query[0],
            query[1],
            0x81,
            0x80 | code,
            0,
            1,
            0,
            records,
            0,
            0,
            0,
            0,
        ];
        let length = (header.len() + question.len() + record.len()) as u16;
        stream
            .write_all(&[&length.to_be_bytes()[..], &header, question, &record].concat())
            .await?;
    }
}

/// The name that a query asks about, and the bytes of its whole question.
fn read_question(query: &[u8]) -> Option<(String, &[u8])> {
    let (body, mut name) = (query.get(HEADER_BYTES..)?, String::new());
    let mut at = 0;
    while let length @ 1..=MAX_LABEL_BYTES = *body.get(at)? {
        name.extend([
            str::from_utf8(body.get(at + 1..=at + usize::from(length))?).ok()?,
            ".",
        ]);
        at += 1 + usize::from(length);
    }
    Some((name, body.get(..at + 1 + IPV4.len())?))
}
