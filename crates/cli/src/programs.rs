//! One module for each executable, with its flags and its `main`.

pub mod agent;
pub mod apiserver;
pub mod controllers;
pub mod coracle;
pub mod node_controller;
pub mod scheduler;
