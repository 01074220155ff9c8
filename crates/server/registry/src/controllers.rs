//! The controllers that run inside the API server. If several servers share a store, only the leader's controllers
//! write.

pub mod bootstrap;
pub mod definitions;
pub mod event_expiry;
pub mod ip_addresses;
pub mod kubernetes_service;
pub mod leader_election;
pub mod local_api_services;
pub mod token_use;
