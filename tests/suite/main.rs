//! Tests through the public API and the command, as one binary so that it links once.
mod diagnostics;
mod distributed;
mod export;

mod command;
mod library;
mod pytorch;
mod random;
mod report;
mod support;

mod budget;
mod onnx;
