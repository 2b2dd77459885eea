//! Tests through the public API and the command, as one binary so that it links once.

mod attention;
mod budget;
mod command;
mod diagnostics;
mod distributed;
mod export;
mod kernels;
mod library;
mod loops;
mod onnx;
mod plans;
mod pytorch;
mod random;
mod report;
mod support;
