//! `a2ad health`. It speaks plain text, which a TLS port also takes for health checks.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::Failure;
use crate::a2a_client::root_cause;
use crate::config;
use crate::config::sources::Layer;

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn ask(address: Option<String>, variables: Layer) -> Result<(), Failure> {
    let address = match address {
        Some(address) => address,
        None => {
            // A container's health check knows only 0 and 1.
            let listen = config::listen_address(&[variables], Vec::new());
            reachable(listen.map_err(|faults| Failure::Other(faults.join("; ")))?).to_string()
        }
    };
    let check = async {
        let channel = Endpoint::from_shared(format!("http://{address}"))?
            .connect()
            .await?;
        Ok::<_, Box<dyn Error>>(
            HealthClient::new(channel)
                .check(HealthCheckRequest::default())
                .await?
                .into_inner()
                .status(),
        )
    };
    let problem = match tokio::time::timeout(TIMEOUT, check).await {
        Ok(Ok(ServingStatus::Serving)) => {
            super::print("SERVING\n");
            return Ok(());
        }
        Ok(Ok(status)) => format!("says {}", status.as_str_name()),
        Ok(Err(cause)) => format!("cannot be reached: {}", root_cause(&*cause)),
        Err(_) => format!("did not answer within {TIMEOUT:?}"),
    };
    Err(Failure::Other(format!("{address} {problem}")))
}

/// Loopback in place of a wildcard.
pub fn reachable(listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    }
}
