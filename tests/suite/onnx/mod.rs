//! Importing ONNX models, which the tests write themselves.

mod command;
mod external;
mod fusion;
mod model;
mod operators;
mod recurrent;
mod refusals;
mod training;
