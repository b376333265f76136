//! Opens the store that `--store` names.

use std::path::PathBuf;
use std::sync::Arc;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::sql;
use super::{Limits, Signals, Store, memory};

/// The value of `--store`.
#[derive(Clone, PartialEq)]
#[cfg_attr(not(all(feature = "sqlite", feature = "postgres")), allow(dead_code))]
pub enum Location {
    Memory,
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(String),
}

impl Location {
    /// Tells one durable store from another, and holds nothing of a password.
    pub fn digest(&self) -> Option<String> {
        let place = match self {
            Self::Memory => return None,
            Self::Sqlite(path) => path
                .canonicalize()
                .as_ref()
                .unwrap_or(path)
                .display()
                .to_string(),
            Self::Postgres(url) => {
                let pieces = url.rsplit('@').next().unwrap_or_default().split(['?', '&']);
                pieces
                    .filter(|piece| !piece.contains("password="))
                    .collect()
            }
        };
        let digest = crate::digest::sha256(place);
        Some(
            digest[..8]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        )
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Sqlite(_) => "sqlite",
            Self::Postgres(_) => "postgres",
        }
    }
}

/// Why a store could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("this build of a2ad lacks that store; build it with the default features")]
    NotBuilt,
    #[cfg(feature = "sqlite")]
    #[error("cannot use the store {}: {cause}", path.display())]
    Sqlite {
        path: PathBuf,
        cause: sql::SetupError,
    },
    #[cfg(feature = "postgres")]
    #[error("cannot use the PostgreSQL store: {0}")]
    Postgres(sql::SetupError),
    #[cfg(feature = "postgres")]
    #[error(transparent)]
    PostgresUrl(#[from] sql::UrlError),
}

/// A store as what it is, for an extra that reads its tables in ways of its own.
pub enum AnyStore {
    Memory(Arc<memory::MemoryStore>),
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    Sql(Arc<sql::SqlStore>),
}

impl AnyStore {
    pub fn shared(&self) -> Arc<dyn Store> {
        match self {
            Self::Memory(store) => store.clone(),
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            Self::Sql(store) => store.clone(),
        }
    }
}

pub async fn open(
    location: &Location,
    limits: Limits,
    signals: Arc<Signals>,
) -> Result<AnyStore, OpenError> {
    match location {
        Location::Memory => Ok(AnyStore::Memory(Arc::new(memory::MemoryStore::new(
            limits, signals,
        )))),
        #[cfg(feature = "sqlite")]
        Location::Sqlite(path) => match sql::open_sqlite(path, limits, signals).await {
            Ok(store) => Ok(AnyStore::Sql(Arc::new(store))),
            Err(cause) => Err(OpenError::Sqlite {
                path: path.clone(),
                cause,
            }),
        },
        #[cfg(feature = "postgres")]
        Location::Postgres(url) => {
            let store = sql::open_postgres(sql::Connector::new(url)?, limits, signals).await;
            Ok(AnyStore::Sql(Arc::new(store.map_err(OpenError::Postgres)?)))
        }
        #[allow(unreachable_patterns)]
        _ => Err(OpenError::NotBuilt),
    }
}

/// The files through which anyone could log in as the server does.
pub fn postgres_secret_files(_url: &str) -> Vec<PathBuf> {
    #[cfg(feature = "postgres")]
    if let Ok(connector) = sql::Connector::new(_url) {
        return connector.secret_files;
    }
    Vec::new()
}

/// Says what is wrong with a PostgreSQL URL, without quoting it.
pub fn check_postgres_url(_url: &str) -> Result<(), OpenError> {
    #[cfg(feature = "postgres")]
    sql::Connector::new(_url)?;
    Ok(())
}
