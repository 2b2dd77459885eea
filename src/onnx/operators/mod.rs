//! ONNX's operators in graphc's operations, one family a file.

mod attention;
mod convolution;
mod creation;
mod elementwise;
mod index;
mod loss;
mod norm;
mod pool;
mod product;
mod recurrent;
mod reduction;
mod resize;
mod sequence;
mod shape;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Attempt;
use super::names::quoted;
use super::node::{Bound, Node};
use super::value::Value;

type One = for<'g> fn(&Node<'_, 'g>) -> Attempt<Value<'g>>;
type Many = for<'g> fn(&Node<'_, 'g>) -> Attempt<Vec<Value<'g>>>;

enum Translation {
    /// The operation with this name, on the same inputs.
    Renamed(&'static str, usize),
    One(One),
    Many(Many),
    Sequence(Many),
}

pub struct Operator {
    name: &'static str,
    /// With spaces between. Any other is refused, since a later opset may have given it a meaning.
    attributes: &'static str,
    translation: Translation,
}

pub fn find(name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, Operator>> = LazyLock::new(|| {
        let families = [
            attention::operators(),
            convolution::operators(),
            creation::operators(),
            elementwise::operators(),
            index::operators(),
            loss::operators(),
            norm::operators(),
            pool::operators(),
            product::operators(),
            recurrent::operators(),
            reduction::operators(),
            resize::operators(),
            sequence::operators(),
            shape::operators(),
        ];
        families.into_iter().flatten().map(|operator| (operator.name, operator)).collect()
    });
    BY_NAME.get(name)
}

impl Operator {
    pub fn apply<'g>(&self, node: &Node<'_, 'g>) -> Attempt<Vec<Bound<'g>>> {
        let is_known = |name: &str| self.attributes.split_whitespace().any(|known| known == name);
        if let Some(unknown) = node.attributes.keys().find(|name| !is_known(name)) {
            refuse!("the attribute {} is not supported", quoted(unknown));
        }
        let results = match self.translation {
            Translation::Renamed(name, inputs) => {
                let others = (1..inputs).map(|index| node.input(index));
                vec![node.input(0)?.apply(name, &others.collect::<Attempt<Vec<_>>>()?)?]
            }
            Translation::One(translate) => vec![translate(node)?],
            Translation::Many(translate) => translate(node)?,
            Translation::Sequence(translate) => {
                let items = translate(node)?;
                node.graph.spend(items.len())?;
                return Ok(vec![Bound::Sequence(items.into())]);
            }
        };
        Ok(results.into_iter().map(Bound::Tensor).collect())
    }
}

fn renamed(name: &'static str, operation: &'static str, inputs: usize) -> Operator {
    Operator { name, attributes: "", translation: Translation::Renamed(operation, inputs) }
}

fn op(name: &'static str, attributes: &'static str, translate: One) -> Operator {
    Operator { name, attributes, translation: Translation::One(translate) }
}

/// An operator with several outputs.
fn op_many(name: &'static str, attributes: &'static str, translate: Many) -> Operator {
    Operator { name, attributes, translation: Translation::Many(translate) }
}

/// An operator whose one output is a sequence.
fn op_sequence(name: &'static str, attributes: &'static str, translate: Many) -> Operator {
    Operator { name, attributes, translation: Translation::Sequence(translate) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_only_operators_that_exist() {
        let manual = include_str!("../../../docs/onnx.md");
        let section = manual.split("\n## ").find(|text| text.starts_with("Operators")).unwrap();
        let rows = section.lines().filter_map(|row| row.strip_prefix('|')?.split('`').nth(1));
        let listed: Vec<_> = rows.flat_map(str::split_whitespace).collect();
        assert!(listed.len() > 100);
        for name in listed {
            assert!(["If", "Scan"].contains(&name) || super::find(name).is_some(), "{name}");
        }
    }
}
