//! Pretrained models from ONNX files.
//!
//! ```no_run
//! use graphc::{Model, Tensor, nn, onnx, optim};
//!
//! let body = onnx::Importer::new().dim("batch", 8).read("resnet18.onnx")?.module("body");
//! let head = nn::Linear::new("head", 1000, 10);
//! let opt = optim::Sgd::new("opt", [body.params(), head.params()].concat()).lr(0.01);
//!
//! let mut model = Model::builder();
//! let train = model.step(|images: Tensor, labels: Tensor| {
//!     let loss = head.forward(body.forward([images])[0]).cross_entropy(labels);
//!     opt.zero_grad();
//!     loss.backward();
//!     opt.step();
//!     loss
//! });
//! # Ok::<(), graphc::Error>(())
//! ```

/// Returns a [`Fault`] with this message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err(format!($($message)*)) };
}

/// Calls one of graphc's operations, whose first argument is a value. Keywords follow a `;`.
macro_rules! call {
    ($name:ident($first:expr $(, $other:expr)* $(; $($keyword:ident = $value:expr),+)?)) => {{
        let first = $first;
        let arguments = graphc_ir::program::Arguments::new([first.into() $(, $other.into())*])
            $($(.with(stringify!($keyword), $value))+)?;
        first.graph.call(stringify!($name), arguments)
    }};
}

mod boundary;
mod external;
mod finish;
mod graph;
mod linear;
mod names;
mod node;
mod operators;
mod proto;
mod save;
mod survey;
mod tensors;
mod translate;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphc_ir::program::Init;
use graphc_ir::{Span, SpanData, text};
use prost::Message;
use prost::bytes::Bytes;

use self::finish::Finished;
use self::graph::Graph;
use self::tensors::Tensors;
use self::translate::Translator;
use crate::diagnostic::Texts;
use crate::error::notify;
use crate::{Error, Program, Result, nn};

/// The most that a protocol buffer can hold. Larger models keep their weights in other files.
const MAX_BYTES: u64 = 1 << 31;
const OLDEST_OPSET: i64 = 11;
/// The latest whose operators the translations have been compared with.
const NEWEST_OPSET: i64 = 29;

/// Why a part of a model cannot be imported. Each caller adds what it knows of the place.
type Fault = String;
type Attempt<T> = Result<T, Fault>;

/// The settings with which an ONNX file is read.
#[derive(Clone, Debug, Default)]
pub struct Importer {
    dims: BTreeMap<String, usize>,
    outputs: Vec<String>,
}

impl Importer {
    /// For a model whose shapes are all fixed, with its own outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes a symbolic dimension. One without a name is called `INPUT:AXIS`, such as `images:0`.
    #[must_use]
    pub fn dim(mut self, name: impl Into<String>, size: usize) -> Self {
        self.dims.insert(name.into(), size);
        self
    }

    /// Makes the value with this ONNX name an output, in place of the model's own outputs.
    ///
    /// What no output needs is left out, so this cuts off a model's head. Call it once for each.
    #[must_use]
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// Reads a model, and any external data in its folder.
    ///
    /// It warns on standard error if the model may not mean what it is taken to, as when its opset
    /// is newer than graphc.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Imported> {
        let path = path.as_ref();
        let bytes = read_bytes(path)?;
        let tensors = Tensors::new(path, bytes.len());
        let model =
            proto::Model::decode(bytes).map_err(|why| Error::malformed(path, "ONNX", why))?;
        let main = model.graph.as_ref();
        let main = main.ok_or_else(|| Error::malformed(path, "ONNX", "it has no graph"))?;
        boundary::check_dims(main, &self.dims).map_err(Error::usage)?;
        let outputs = boundary::outputs(main, &self.outputs).map_err(Error::usage)?;

        let file: Arc<str> = format!("<{}>", path.display()).into();
        let import = || -> Attempt<_> {
            let functions = translate::functions(&model);
            let nodes = survey::needed(main, &outputs);
            survey::check_supported(&nodes, &functions)?;
            let (graph, opset) = (Graph::default(), opset(&model)?);
            survey::doubts(&nodes, opset).iter().for_each(|doubt| {
                notify(&format!("warning: {}: {doubt}", path.display()));
            });
            graph.span.replace(Span::new(SpanData {
                file: file.clone(),
                line: 1,
                column: 1,
                ..SpanData::default()
            }));
            let inputs = boundary::inputs(&graph, main, &self.dims)?;
            let is_from_pytorch = model.producer_name == "pytorch";
            let translator =
                Translator { graph: &graph, tensors: &tensors, functions, opset, is_from_pytorch };
            let outputs = translator.model(main, &nodes, &inputs, &outputs)?;
            Ok((finish::finish(&graph, &inputs, &outputs)?, survey::listing(&nodes)))
        };
        let refused = |why| Error::data(format!("cannot import {}: {why}", path.display()));
        let (finished, listing) = import().map_err(refused)?;
        Ok(Imported::new(finished, file, &listing, tensors.into_files()))
    }
}

/// A model as a program that computes its outputs from its inputs, with its weights.
#[derive(Clone)]
pub struct Imported {
    /// It gives no variable a value.
    text: String,
    program: Program,
    /// The model's file, and those of its external data.
    files: Vec<PathBuf>,
}

impl Imported {
    /// Spans are lines of `listing`, so that messages and reports quote ONNX's nodes.
    fn new(
        Finished { mut program, mut weights }: Finished,
        file: Arc<str>,
        listing: &str,
        files: Vec<PathBuf>,
    ) -> Self {
        let (text, texts) = (text::print(&program), Texts::default());
        for declaration in &mut program.declarations {
            declaration.init = weights.remove(&declaration.name).map(Init::Values);
        }
        texts.with(|sources| sources.add(&file, listing.as_bytes()));
        let source = Some((file, listing.as_bytes().into()));
        Self { text, program: Program { inner: program.into(), texts, source }, files }
    }

    /// The program, whose variables start as the model's weights.
    ///
    /// Its text therefore spells out every weight. [`save`](Self::save) keeps them apart.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The model as a layer, whose variables have `name` and a dot before their own names.
    pub fn module(&self, name: impl Into<String>) -> nn::Loaded {
        nn::Loaded::new(name, &self.program).expect("an imported program only computes outputs")
    }
}

impl fmt::Debug for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Imported").field(&self.program).finish()
    }
}

fn read_bytes(path: &Path) -> Result<Bytes> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|source| Error::io("read", path, source))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::malformed(path, "ONNX", "it is larger than 2 GiB"));
    }
    Ok(bytes.into())
}

fn opset(model: &proto::Model) -> Attempt<i64> {
    let standard = model.opset_import.iter().find(|set| proto::is_standard(&set.domain));
    match standard.map(|set| set.version) {
        Some(version @ OLDEST_OPSET..) => Ok(version),
        Some(old) => refuse!("it uses opset {old}; export it with opset {OLDEST_OPSET} or later"),
        None => refuse!("it names no version of ONNX's standard operators"),
    }
}
