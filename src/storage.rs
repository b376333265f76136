//! The messages of the storage format, generated from `proto/storage.proto`.

// A build without SQL stores never encodes a head.
#![cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]

include!(concat!(env!("OUT_DIR"), "/a2ad.storage.rs"));
