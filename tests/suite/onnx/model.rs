//! Writes ONNX files by their field numbers, sharing nothing with the reader, and runs them.

use std::path::{Path, PathBuf};

use graphc::ndarray::ArrayD;
use graphc::onnx::{Imported, Importer};
use graphc::{Model, View};
use prost::encoding::encode_varint;

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

/// A protocol buffer.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn int(mut self, field: u64, value: i64) -> Self {
        encode_varint(field << 3, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        encode_varint(field << 3 | 2, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }

    fn ints(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    /// `_` stands for the empty name.
    fn names(self, field: u64, names: &str) -> Self {
        let names = names.split_whitespace().map(|name| if name == "_" { "" } else { name });
        names.fold(self, |message, name| message.bytes(field, name))
    }
}

pub fn message() -> Message {
    Message::default()
}

pub fn tensor(name: &str, element: i64, shape: &[i64]) -> Message {
    message().ints(1, shape).int(2, element).bytes(8, name)
}

/// Reads `outputs = Operator inputs; name=value ...`. A value is an integer, a float with a point,
/// integers in brackets, `@` and the attribute of a function's caller, or else text.
pub fn node(text: &str) -> Message {
    let (call, attributes) = text.split_once(';').unwrap_or((text, ""));
    let (outputs, call) = call.split_once(" = ").unwrap();
    let (operator, inputs) = call.split_once(' ').unwrap_or((call, ""));
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    let node = message().names(1, inputs).names(2, outputs).bytes(4, operator).bytes(7, domain);
    attributes.split_whitespace().fold(node, |node, text| node.bytes(5, attribute(text).0))
}

fn attribute(text: &str) -> Message {
    let (name, value) = text.split_once('=').unwrap();
    let mut attribute = message().bytes(1, name);
    if let Ok(int) = value.parse() {
        attribute.int(3, int)
    } else if let Ok(float) = value.parse() {
        prost::encoding::float::encode(2, &float, &mut attribute.0);
        attribute
    } else if let Some(list) = value.strip_prefix('[') {
        let ints = list.trim_end_matches(']').split(',').map(|int| int.parse().unwrap());
        attribute.ints(8, &ints.collect::<Vec<_>>())
    } else if let Some(callers) = value.strip_prefix('@') {
        attribute.bytes(21, callers)
    } else {
        attribute.bytes(4, value)
    }
}

#[derive(Clone)]
pub struct Onnx {
    pub graph: Message,
    model: Message,
}

pub fn opset(version: i64) -> Onnx {
    Onnx { graph: message(), model: message().bytes(8, message().int(2, version).0) }
}

impl Onnx {
    fn with(self, field: u64, part: Message) -> Self {
        Self { graph: self.graph.bytes(field, part.0), ..self }
    }

    /// Each of `dims` is a size, a symbol, or `?`.
    pub fn input(self, name: &str, element: i64, dims: &str) -> Self {
        let shape = dims.split_whitespace().fold(message(), |shape, dim| match dim.parse() {
            Ok(size) => shape.bytes(1, message().int(1, size).0),
            Err(_) => shape.bytes(1, message().bytes(2, dim.trim_matches('?')).0),
        });
        let ty = message().bytes(1, message().int(1, element).bytes(2, shape.0).0);
        self.with(11, message().bytes(1, name).bytes(2, ty.0))
    }

    pub fn output(self, name: &str) -> Self {
        self.with(12, message().bytes(1, name))
    }

    pub fn stored(self, tensor: Message) -> Self {
        self.with(5, tensor)
    }

    pub fn floats(self, name: &str, shape: &[i64], elements: &[f32]) -> Self {
        let bytes: Vec<u8> = elements.iter().flat_map(|x| x.to_le_bytes()).collect();
        self.stored(tensor(name, FLOAT, shape).bytes(9, bytes))
    }

    pub fn weight(self, name: &str, shape: &[i64]) -> Self {
        let count = shape.iter().product::<i64>() as usize;
        self.floats(name, shape, &wavy(count + name.len())[name.len()..])
    }

    pub fn number(self, name: &str, value: f32) -> Self {
        self.floats(name, &[], &[value])
    }

    pub fn ints(self, name: &str, shape: &[i64], elements: &[i64]) -> Self {
        self.stored(tensor(name, INT64, shape).ints(7, elements))
    }

    pub fn list(self, name: &str, elements: &[i64]) -> Self {
        self.ints(name, &[elements.len() as i64], elements)
    }

    pub fn node(self, node: Message) -> Self {
        self.with(1, node)
    }

    /// One on each line, as [`node`] reads them.
    pub fn nodes(self, lines: &str) -> Self {
        lines.lines().fold(self, |model, line| model.node(node(line.trim())))
    }

    /// A function of the domain `local`, from `a` to `b`.
    pub fn function(self, name: &str, lines: &str) -> Self {
        let head = message().bytes(1, name).bytes(10, "local").names(4, "a").names(5, "b");
        let function = lines.lines().fold(head, |head, line| head.bytes(7, node(line.trim()).0));
        Self { model: self.model.bytes(25, function.0), ..self }
    }

    pub fn made_by(self, producer: &str) -> Self {
        Self { model: self.model.bytes(2, producer), ..self }
    }

    pub fn file(&self) -> Vec<u8> {
        self.model.clone().bytes(7, &self.graph.0).0
    }

    pub fn write(&self, folder: &Path) -> PathBuf {
        let path = folder.join("model.onnx");
        std::fs::write(&path, self.file()).unwrap();
        path
    }

    pub fn import_with(&self, importer: Importer) -> graphc::Result<Imported> {
        importer.read(self.write(tempfile::tempdir().unwrap().path()))
    }

    #[track_caller]
    pub fn import(&self) -> Imported {
        self.import_with(Importer::new()).unwrap()
    }

    #[track_caller]
    pub fn refusal(&self) -> String {
        self.import_with(Importer::new()).unwrap_err().to_string()
    }
}

/// Numbers between -1 and 1 without a pattern that could hide a mistake.
pub fn wavy(count: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * index) as f32 * 0.37 + 0.4).sin()).collect()
}

/// The first output, when each input has the first of `elements`.
pub fn run(imported: &Imported, elements: &[f32]) -> ArrayD<f32> {
    let types: Vec<_> = imported.program().inputs().collect();
    let inputs = types
        .iter()
        .map(|(name, ty)| (*name, View::new(&elements[..ty.shape().iter().product()], ty.shape())));
    let mut model = Model::builder().threads(1);
    let step = model.load(imported.program());
    model.build().unwrap().run(step, &inputs.collect::<Vec<_>>()).unwrap().at(0).to_array()
}

#[track_caller]
pub fn assert_close<'a>(found: impl IntoIterator<Item = &'a f32>, expected: &[f32]) {
    let found: Vec<f32> = found.into_iter().copied().collect();
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_close);
    assert!(agree, "found {found:?}, expected {expected:?}");
}
