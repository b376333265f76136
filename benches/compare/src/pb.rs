//! The generated A2A types, client and server.
#![allow(clippy::all, dead_code)]

tonic::include_proto!("lf.a2a.v1");
