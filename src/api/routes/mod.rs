//! The routes that are no part of A2A.

pub mod download;
pub mod files;
pub mod grpc;
pub mod health;
pub mod metrics;
pub mod overview;
