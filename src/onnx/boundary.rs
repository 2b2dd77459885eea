//! The model's inputs and outputs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use graphc_ir::TensorType;

use super::graph::Graph;
use super::names::{listed, quoted};
use super::value::Value;
use super::{Attempt, proto, tensors};
use crate::error::did_you_mean;

/// Values with their ONNX names.
pub type Named<'m, 'g> = Vec<(&'m str, Value<'g>)>;

enum Size {
    Fixed(usize),
    Symbol(String),
}

/// Older files list their weights as inputs too.
fn fed(main: &proto::Graph) -> impl Iterator<Item = &proto::ValueInfo> {
    let stored: HashSet<_> = main.initializer.iter().map(|tensor| &tensor.name).collect();
    main.input.iter().filter(move |input| !stored.contains(&input.name))
}

/// The element type and the size of each axis, if the input is a tensor of known rank.
fn declared(input: &proto::ValueInfo) -> Option<(i32, impl Iterator<Item = Size>)> {
    let ty = input.ty.as_ref()?.tensor_type.as_ref()?;
    let sizes = ty.shape.as_ref()?.dim.iter().enumerate().map(|(axis, dim)| {
        match dim.size.and_then(|size| size.try_into().ok()) {
            Some(size) => Size::Fixed(size),
            None if dim.symbol.is_empty() => Size::Symbol(format!("{}:{axis}", input.name)),
            None => Size::Symbol(dim.symbol.clone()),
        }
    });
    Some((ty.elem_type, sizes.take(graphc_ir::limits::MAX_RANK + 1)))
}

/// Requires a size for every symbolic dimension of the inputs, and for nothing else.
pub fn check_dims(main: &proto::Graph, dims: &BTreeMap<String, usize>) -> Attempt<()> {
    let sizes = fed(main).filter_map(declared).flat_map(|(_, sizes)| sizes);
    let symbols = sizes.filter_map(|size| match size {
        Size::Symbol(symbol) => Some(symbol),
        Size::Fixed(_) => None,
    });
    let symbols: BTreeSet<_> = symbols.collect();
    if let Some(unknown) = dims.keys().find(|name| !symbols.contains(*name)) {
        let known = if symbols.is_empty() { "none".into() } else { listed(&symbols) };
        refuse!("the model has no symbolic dimension {}; it has {known}", quoted(unknown));
    }
    let open: Vec<_> = symbols.iter().filter(|symbol| !dims.contains_key(*symbol)).collect();
    if let Some(first) = open.first() {
        let (open, example) = (listed(&open), quoted(&format!("--dim {first}=1")));
        refuse!("every shape must be fixed: give a size for {open}, as in {example}");
    }
    Ok(())
}

/// Only after [`check_dims`].
pub fn inputs<'m, 'g>(
    graph: &'g Graph,
    main: &'m proto::Graph,
    dims: &BTreeMap<String, usize>,
) -> Attempt<Named<'m, 'g>> {
    let input = |input| {
        let (element, sizes) = declared(input).ok_or("it is not a tensor of known rank")?;
        let shape = sizes.map(|size| match size {
            Size::Fixed(size) => size,
            Size::Symbol(symbol) => dims[&symbol],
        });
        graph.input(TensorType { dtype: tensors::dtype(element.into())?, shape: shape.collect() })
    };
    let named = |info: &'m proto::ValueInfo| match input(info) {
        Ok(value) => Ok((&*info.name, value)),
        Err(why) => refuse!("the input {}: {why}", quoted(&info.name)),
    };
    fed(main).map(named).collect()
}

/// The names that were chosen, or else the model's own.
pub fn outputs<'m>(main: &'m proto::Graph, chosen: &'m [String]) -> Attempt<Vec<&'m str>> {
    if chosen.is_empty() {
        return Ok(main.output.iter().map(|output| &*output.name).collect());
    }
    let known = || main.node.iter().flat_map(|node| &node.output).map(String::as_str);
    if let Some(unknown) = chosen.iter().find(|name| !known().any(|known| known == *name)) {
        refuse!("no node computes {}{}", quoted(unknown), did_you_mean(unknown, known()));
    }
    Ok(chosen.iter().map(String::as_str).collect())
}
