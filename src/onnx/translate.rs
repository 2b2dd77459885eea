//! Goes through the nodes in order. Functions, the chosen branches of `If` and the bodies of `Scan`
//! are inlined.

use std::collections::{HashMap, HashSet};

use graphc_ir::{DType, Data};

use super::boundary::Named;
use super::graph::{Graph, Role};
use super::names::quoted;
use super::node::{Attributes, Bound, Node};
use super::tensors::Tensors;
use super::value::{Value, axis_of, list};
use super::{Attempt, operators, proto};

/// How deep functions and branches may nest.
const MAX_DEPTH: usize = 32;
/// How much of a name counts as one unit of work.
const NAME_BYTES: usize = 128;
/// Where PyTorch's exporter notes whether a tensor was a parameter or a buffer.
const TORCH_KIND: &str = "pkg.torch.export.graph_signature.InputSpec.kind";
/// An element below this is there to mask a score, and was not learnt.
const MASKING: f32 = -1e30;

/// By domain, name and overload.
pub type Functions<'m> = HashMap<[&'m str; 3], &'m proto::Function>;

pub fn functions(model: &proto::Model) -> Functions<'_> {
    model.functions.iter().map(|f| ([&*f.domain, &f.name, &f.overload], f)).collect()
}

pub fn callee(node: &proto::Node) -> [&str; 3] {
    [&node.domain, &node.op_type, &node.overload]
}

pub struct Translator<'m, 'g> {
    pub graph: &'g Graph,
    pub tensors: &'m Tensors,
    pub functions: Functions<'m>,
    pub opset: i64,
    pub is_from_pytorch: bool,
}

/// The names of the main graph, or of one call of a function.
#[derive(Default)]
struct Scope<'m, 'g> {
    values: HashMap<&'m str, Bound<'g>>,
    /// Stored tensors that nothing has read yet, each with the kind that PyTorch gave it.
    unread: HashMap<&'m str, (&'m proto::Tensor, Option<&'m str>)>,
    attributes: Attributes<'m>,
}

impl<'m> Scope<'m, '_> {
    fn add_stored(&mut self, graph: &'m proto::Graph) {
        let kinds = graph.value_info.iter().chain(&graph.input).filter_map(|info| {
            Some((&info.name, proto::property(&info.metadata_props, TORCH_KIND)?))
        });
        let kinds: HashMap<_, _> = kinds.collect();
        for tensor in &graph.initializer {
            self.values.remove(&*tensor.name);
            self.unread.insert(&tensor.name, (tensor, kinds.get(&tensor.name).copied()));
        }
    }
}

impl<'m, 'g> Translator<'m, 'g> {
    pub fn model(
        &self,
        main: &'m proto::Graph,
        nodes: &[&'m proto::Node],
        inputs: &Named<'m, 'g>,
        outputs: &[&'m str],
    ) -> Attempt<Named<'m, 'g>> {
        if outputs.is_empty() {
            refuse!("it has no outputs");
        }
        let mut scope = Scope::default();
        scope.add_stored(main);
        scope.values.extend(inputs.iter().map(|&(name, value)| (name, Bound::Tensor(value))));
        let results: HashSet<_> = main.output.iter().map(|output| &output.name).collect();
        for (node, line) in nodes.iter().zip(2..) {
            graphc_ir::Span::make_mut(&mut self.graph.span.borrow_mut()).line = line;
            let is_output = node.output.iter().any(|name| results.contains(name));
            match if is_output { None } else { self.duplicate(node, &mut scope)? } {
                Some((name, value)) => _ = scope.values.insert(name, Bound::Tensor(value)),
                None => self.node(node, &mut scope, 0)?,
            }
        }
        let output = |&name| match self.look_up(name, &mut scope)? {
            Bound::Tensor(value) => Ok((name, value)),
            _ => refuse!("the output {} is not a tensor", quoted(name)),
        };
        outputs.iter().map(output).collect()
    }

    /// PyTorch's older exporter stores equal weights once, and gives the others their names by
    /// nodes called `Identity_0` and so on. Each is a variable of its own, which training will tell
    /// apart. Tied weights have no such node.
    fn duplicate(
        &self,
        node: &'m proto::Node,
        scope: &mut Scope<'m, 'g>,
    ) -> Attempt<Option<(&'m str, Value<'g>)>> {
        let is_numbered =
            node.name.strip_prefix("Identity_").is_some_and(|n| n.parse::<u32>().is_ok());
        let (true, "Identity", [input], [name]) = (
            self.is_from_pytorch && is_numbered,
            &*node.op_type,
            &node.input[..],
            &node.output[..],
        ) else {
            return Ok(None);
        };
        let Bound::Tensor(first) = self.look_up(input, scope)? else { return Ok(None) };
        let (Some(Role::Param), Some(data)) = (first.role(), first.data()) else { return Ok(None) };
        let value = self.graph.stored(role(name, None, &data), data)?;
        value.suggest_name(name);
        Ok(Some((name, value)))
    }

    fn node(&self, node: &'m proto::Node, scope: &mut Scope<'m, 'g>, depth: usize) -> Attempt<()> {
        let results = self.results(node, scope, depth).map_err(|why| {
            let mut names = [&node.name].into_iter().chain(&node.output);
            let name = names.find(|name| !name.is_empty()).map_or("", String::as_str);
            format!("the {} node {}: {why}", quoted(&node.op_type), quoted(name))
        })?;
        let mut results = results.into_iter();
        for (index, name) in node.output.iter().enumerate() {
            let result = results.next().unwrap_or(Bound::Unsupported(index));
            if let Bound::Tensor(value) = result {
                value.suggest_name(name.strip_suffix("_output_0").unwrap_or(name));
            }
            scope.values.insert(name, result);
        }
        Ok(())
    }

    fn results(
        &self,
        node: &'m proto::Node,
        scope: &mut Scope<'m, 'g>,
        depth: usize,
    ) -> Attempt<Vec<Bound<'g>>> {
        if depth > MAX_DEPTH {
            refuse!("functions and branches nest more than {MAX_DEPTH} deep");
        }
        let attribute_names = node.attribute.iter().flat_map(|own| [&own.name, &own.ref_attr_name]);
        self.mention(node.input.iter().chain(&node.output).chain(attribute_names))?;
        self.mention([&node.domain, &node.op_type, &node.overload])?;
        let inputs = node.input.iter().map(|name| self.look_up(name, scope));
        let inputs = inputs.collect::<Attempt<Vec<_>>>()?;
        let attributes = node.attribute.iter().filter_map(|own| match &*own.ref_attr_name {
            "" => Some((&*own.name, own)),
            callers => Some((&*own.name, *scope.attributes.get(callers)?)),
        });
        let Self { graph, tensors, opset, .. } = *self;
        let (attributes, outputs) = (attributes.collect(), node.output.len());
        let given = Node { graph, tensors, opset, inputs, attributes, outputs };
        match (self.functions.get(&callee(node)), operators::find(&node.op_type)) {
            (Some(function), _) => self.inline(function, given, depth + 1),
            (None, Some(operator)) if proto::is_standard(&node.domain) => operator.apply(&given),
            _ if node.op_type == "If" => self.branch(&given, scope, depth + 1),
            _ if node.op_type == "Scan" => self.scan(&given, scope, depth + 1),
            _ => refuse!("the operator is not supported"),
        }
    }

    fn inline(
        &self,
        function: &'m proto::Function,
        call: Node<'m, 'g>,
        depth: usize,
    ) -> Attempt<Vec<Bound<'g>>> {
        let proto::Function { input, output, attribute_proto, .. } = function;
        self.mention(input.iter().chain(output).chain(attribute_proto.iter().map(|a| &a.name)))?;
        let given = call.inputs.into_iter().chain(std::iter::repeat(Bound::Absent));
        let defaults = attribute_proto.iter().map(|default| (&*default.name, default));
        let mut scope = Scope {
            values: input.iter().map(String::as_str).zip(given).collect(),
            attributes: defaults.chain(call.attributes).collect(),
            ..Scope::default()
        };
        function.node.iter().try_for_each(|node| self.node(node, &mut scope, depth))?;
        output.iter().take(call.outputs).map(|name| self.look_up(name, &mut scope)).collect()
    }

    /// A branch may not reuse a name from around it, so it needs no scope of its own.
    fn branch(
        &self,
        node: &Node<'m, 'g>,
        scope: &mut Scope<'m, 'g>,
        depth: usize,
    ) -> Attempt<Vec<Bound<'g>>> {
        let holds = node.input(0)?.number("the condition")? != 0.0;
        let name = if holds { "then_branch" } else { "else_branch" };
        let branch = node.required(name)?.g.as_deref().ok_or("a branch is not a graph")?;
        self.subgraph(branch, scope, depth)
    }

    /// Its inputs are the states and then what is scanned, and its body's outputs the states and then
    /// what is stacked.
    fn scan(
        &self,
        node: &Node<'m, 'g>,
        scope: &mut Scope<'m, 'g>,
        depth: usize,
    ) -> Attempt<Vec<Bound<'g>>> {
        if self.opset < 9 {
            refuse!("it is supported from opset 9 on");
        }
        let body = node.required("body")?.g.as_deref().ok_or("the body is not a graph")?;
        let (inputs, scanned) = (node.all()?, node.count("num_scan_inputs")?);
        if scanned > inputs.len() || body.input.len() != inputs.len() {
            refuse!("its {} inputs do not match its body's, or `num_scan_inputs`", inputs.len());
        }
        let (carry, xs) = inputs.split_at(inputs.len() - scanned);
        let setting =
            |name, index: usize| node.ints(name).and_then(|all| all.get(index)).map_or(0, |&x| x);
        let reverse = setting("scan_input_directions", 0) != 0;
        let directed = |x: Value<'g>, name, index| match (setting(name, index) != 0) == reverse {
            true => Ok(x),
            false => call!(flip(x, list(&[0]))),
        };
        let rows = |(index, x): (usize, &Value<'g>)| {
            let mut order: Vec<usize> = (0..x.rank()).collect();
            order[..=axis_of(setting("scan_input_axes", index), x.rank())?].rotate_right(1);
            directed(x.permute(&order)?, "scan_input_directions", index)
        };
        let xs = xs.iter().enumerate().map(rows).collect::<Attempt<Vec<_>>>()?;
        // Its names may hide those around it.
        let outer = scope.values.clone();
        self.graph.spend(outer.len())?;
        let results = self.graph.scan(carry, &xs, reverse, |carry, rows| {
            for (info, &value) in body.input.iter().zip(carry.iter().chain(rows)) {
                scope.values.insert(&info.name, Bound::Tensor(value));
            }
            let tensor = |output| match output {
                Bound::Tensor(value) => Ok(value),
                _ => refuse!("an output of its body is not a tensor"),
            };
            self.subgraph(body, scope, depth)?.into_iter().map(tensor).collect()
        })?;
        scope.values.extend(outer);
        let placed = |(index, y): (usize, Value<'g>)| {
            let Some(index) = index.checked_sub(carry.len()) else { return Ok(Bound::Tensor(y)) };
            let mut order: Vec<usize> = (0..y.rank()).collect();
            order[..=axis_of(setting("scan_output_axes", index), y.rank())?].rotate_left(1);
            directed(y, "scan_output_directions", index)?.permute(&order).map(Bound::Tensor)
        };
        results.into_iter().enumerate().map(placed).collect()
    }

    fn subgraph(
        &self,
        branch: &'m proto::Graph,
        scope: &mut Scope<'m, 'g>,
        depth: usize,
    ) -> Attempt<Vec<Bound<'g>>> {
        let proto::Graph { initializer, input, output, value_info, .. } = branch;
        self.mention(initializer.iter().map(|tensor| &tensor.name))?;
        for info in input.iter().chain(output).chain(value_info) {
            self.mention(info.metadata_props.iter().map(|note| &note.key).chain([&info.name]))?;
        }
        scope.add_stored(branch);
        branch.node.iter().try_for_each(|node| self.node(node, scope, depth))?;
        output.iter().map(|output| self.look_up(&output.name, scope)).collect()
    }

    /// Functions that call functions can repeat a node very often, so reading names counts as work.
    fn mention(&self, names: impl IntoIterator<Item = &'m String>) -> Attempt<()> {
        self.graph.spend(names.into_iter().map(|name| 1 + name.len() / NAME_BYTES).sum())
    }

    fn look_up(&self, name: &'m str, scope: &mut Scope<'m, 'g>) -> Attempt<Bound<'g>> {
        match scope.values.get(name) {
            _ if name.is_empty() => return Ok(Bound::Absent),
            Some(Bound::Unsupported(index)) => {
                refuse!("{} is output {index} of its node, which is not supported", quoted(name))
            }
            Some(bound) => return Ok(bound.clone()),
            None => {}
        }
        let Some((tensor, kind)) = scope.unread.remove(name) else {
            refuse!("nothing gives {} a value before it is read", quoted(name));
        };
        let stored = self
            .tensors
            .read(tensor)
            .and_then(|data| self.graph.stored(role(name, kind, &data), data));
        let value = stored.map_err(|why| format!("the tensor {}: {why}", quoted(name)))?;
        value.suggest_name(name);
        scope.values.insert(name, Bound::Tensor(value));
        Ok(Bound::Tensor(value))
    }
}

/// ONNX does not say which stored tensors were learnt.
fn role(name: &str, torch_kind: Option<&str>, data: &Data) -> Role {
    let is_a_layers =
        ["weight", "bias", "running_mean", "running_var"].map(|end| name.ends_with(end));
    let masks = || {
        let mut elements = data.bytes().as_chunks().0.iter();
        data.ty().dtype == DType::F32 && elements.any(|&bytes| f32::from_ne_bytes(bytes) < MASKING)
    };
    match torch_kind {
        _ if !data.ty().dtype.is_float() => Role::Constant,
        Some("PARAMETER") => Role::Param,
        Some("BUFFER") => Role::State,
        Some(_) => Role::Constant,
        None if data.ty().elements() <= 1 && !is_a_layers.contains(&true) => Role::Constant,
        None if masks() => Role::Constant,
        None => Role::Param,
    }
}
