//! Integration tests of the API server, through REST and gRPC.
#![expect(clippy::unwrap_used, reason = "a test may panic anywhere")]

mod access;
mod admission;
mod authentication;
mod controls;
mod corpus;
mod custom_resources;
mod election;
mod events;
mod grpc;
mod joining;
mod kinds;
mod metrics;
mod network_policy;
mod node_access;
mod parents;
mod policies;
mod rest;
mod restart;
mod services;
mod streams;
mod watch;
mod webhook_server;
mod webhooks;
mod writes;
