//! The tests of the real binary, with a module for each topic. They share one binary, because linking takes long.
#![allow(clippy::result_large_err)]

mod support;

mod access;
mod acp_mode;
mod auth;
mod budgets;
mod builder;
mod caller_limits;
mod cancel;
mod clients;
mod commands;
mod config;
mod containment;
mod conversations;
mod dedupe;
mod defaults;
mod delegation;
mod demo;
mod deploy;
mod docs;
mod http;
mod imports;
mod isolation;
mod json_lines;
mod jsonl;
mod jsonl_lines;
mod large;
mod library;
mod lifecycle;
mod limits;
mod listing;
mod long_tasks;
mod looking_back;
#[cfg(feature = "mcp")]
mod mcp;
mod network;
mod operation;
mod params;
mod pipes;
mod postgres;
mod push;
mod release;
mod reload;
mod remote;
mod replicas;
mod restart;
mod results;
mod retries;
mod schema;
mod services;
mod shares;
mod shutdown;
mod store_faults;
mod streams;
#[cfg(target_os = "linux")]
mod summary;
mod text_mode;
mod text_mode_stops;
mod tls;
mod upgrade;
mod validation;
mod workers;
