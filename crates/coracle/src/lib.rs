//! A whole Coracle cluster in one process.
