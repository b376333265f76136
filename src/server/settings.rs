//! Everything that a server is made from.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::Url;

use super::ConnectionLimits;
use super::tls::TlsSettings;
use crate::agent::AgentSettings;
use crate::api::ApiSettings;
use crate::api::auth::AuthSettings;
use crate::api::card::Publisher;
use crate::api::card::signer::{Signer, UnusableKey};
use crate::engine::Policy;
use crate::store::{Limits, Location};
use crate::webhooks::Guard;

/// Plain values that have been checked. They hold no socket, process or lock, so two can be
/// compared. They do hold secrets, so they cannot be printed.
#[derive(Clone, PartialEq)]
pub struct Settings {
    pub listen: SocketAddr,
    pub public_url: Option<Url>,
    pub tls: Option<TlsSettings>,
    pub auth: AuthSettings,
    pub card_key: Option<CardKey>,
    pub connections: ConnectionLimits,
    pub api: ApiSettings,
    pub store: Location,
    pub limits: Limits,
    pub policy: Policy,
    pub push_allow: Guard,
    pub operators: Vec<Arc<str>>,
    pub agents: Vec<AgentSettings>,
    /// What is odd about these settings. The server logs it as it starts.
    pub warnings: Vec<String>,
}

/// The key that signs the cards.
#[derive(Clone, PartialEq)]
pub struct CardKey {
    pub pem: String,
    pub id: Option<String>,
}

impl CardKey {
    pub fn signer(&self) -> Result<Signer, UnusableKey> {
        Signer::new(self.pem.as_bytes(), self.id.clone())
    }
}

impl Settings {
    pub fn publisher(&self) -> Result<Publisher, UnusableKey> {
        let signer = self.card_key.as_ref().map(CardKey::signer).transpose()?;
        Ok(Publisher {
            public_url: self.public_url.clone(),
            tls: self.tls.is_some(),
            names_tenants: (self.agents.len() > 1).into(),
            signer: signer.map(Arc::new),
            own_auth: None,
        })
    }
}
