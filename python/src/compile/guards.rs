//! Decides on each call whether a trace still holds.
//!
//! A guard reaches one Python object from one that an earlier guard reached, and tests it. So the
//! guards walk all that the step could read, and find its tensors on the way.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::dlpack::{Form, Tensor};

/// What is done with the parent and the key.
#[derive(Clone, Copy)]
enum Reach {
    /// The object that the walk is given.
    Root,
    /// The key itself.
    Constant,
    Attribute,
    Item,
    Index(usize),
    /// Calls the parent, or the key on the parent.
    Call,
    Apply,
    /// The keys and values of a `dict` in turn, as one list.
    Entries,
}

/// What must hold between the object and the expected one.
enum Test {
    Any,
    Is,
    /// Of the same type and equal. Floats have the same bits.
    Equal,
    Type,
    /// Of the type, and no other guard with this test or `Tensor` reaches it.
    Instance,
    Sized(usize),
    /// It is a plain `dict`, and the expected object is the tuple of its keys.
    Keys,
    /// It is the object that this earlier guard reached.
    Same(usize),
    Tensor(Form, bool),
    /// The expected object is a predicate.
    Passes,
    /// The predicate is asked only when the length is not the last one that passed.
    PassesIfResized(AtomicUsize),
}

struct Guard {
    reach: Reach,
    parent: usize,
    key: Py<PyAny>,
    test: Test,
    expected: Py<PyAny>,
}

#[pyclass(frozen, module = "graphc._native")]
pub struct Guards {
    guards: Vec<Guard>,
    /// Stands for an attribute or an item that does not exist.
    missing: Py<PyAny>,
}

/// How to reach it, the parent, the key, the test, the expected object, and the test's detail.
type Row<'py> = (String, usize, Bound<'py, PyAny>, String, Py<PyAny>, Bound<'py, PyAny>);
/// The guard that failed, and what it found.
type Mismatch<'py> = (usize, Bound<'py, PyAny>);

#[pymethods]
impl Guards {
    #[new]
    fn new(rows: Vec<Row<'_>>, missing: Py<PyAny>) -> PyResult<Self> {
        let guards = rows.into_iter().enumerate().map(|(index, row)| Guard::new(index, row));
        Ok(Self { guards: guards.collect::<PyResult<_>>()?, missing })
    }

    /// What each guard reaches, or `None` if one fails.
    fn reach<'py>(&self, root: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyList>>> {
        self.walk(root)?.ok().map(|found| PyList::new(root.py(), found)).transpose()
    }

    fn mismatch<'py>(&self, root: &Bound<'py, PyAny>) -> PyResult<Option<Mismatch<'py>>> {
        Ok(self.walk(root)?.err())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.guards.iter().try_for_each(|guard| {
            visit.call(&guard.key)?;
            visit.call(&guard.expected)
        })
    }
}

impl Guards {
    fn walk<'py>(
        &self,
        root: &Bound<'py, PyAny>,
    ) -> PyResult<Result<Vec<Bound<'py, PyAny>>, Mismatch<'py>>> {
        let mut found = Vec::with_capacity(self.guards.len());
        let mut distinct = Vec::with_capacity(self.guards.len() / 4);
        for (index, guard) in self.guards.iter().enumerate() {
            let object = guard.find(root, &found)?;
            let object = object.unwrap_or_else(|| self.missing.bind(root.py()).clone());
            if !guard.holds(&object, &found)? {
                return Ok(Err((index, object)));
            }
            if matches!(guard.test, Test::Instance | Test::Tensor(..)) {
                distinct.push((object.as_ptr(), index));
            }
            found.push(object);
        }
        distinct.sort_unstable();
        Ok(match distinct.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err((pair[1].1, found.swap_remove(pair[1].1))),
            None => Ok(found),
        })
    }
}

impl Guard {
    fn new(index: usize, (reach, parent, key, test, expected, detail): Row<'_>) -> PyResult<Self> {
        let invalid = || PyValueError::new_err(format!("guard {index} is malformed"));
        let earlier = |other: usize| (other < index).then_some(other).ok_or_else(invalid);
        let reach = match &*reach {
            "root" => Reach::Root,
            "constant" => Reach::Constant,
            "attribute" => Reach::Attribute,
            "item" => Reach::Item,
            "index" => Reach::Index(key.extract()?),
            "call" => Reach::Call,
            "apply" => Reach::Apply,
            "entries" => Reach::Entries,
            _ => return Err(invalid()),
        };
        if !matches!(reach, Reach::Root | Reach::Constant) {
            earlier(parent)?;
        }
        let test = match &*test {
            "any" => Test::Any,
            "is" => Test::Is,
            "equal" => Test::Equal,
            "type" => Test::Type,
            "instance" => Test::Instance,
            "sized" => Test::Sized(detail.extract()?),
            "keys" => Test::Keys,
            "same" => Test::Same(earlier(detail.extract()?)?),
            "tensor" => {
                let requires_grad = requires_grad(&detail)?;
                Test::Tensor(Tensor::of(&detail)?.ok_or_else(invalid)?.form(), requires_grad)
            }
            "passes" => Test::Passes,
            "resized" => Test::PassesIfResized(detail.extract::<usize>()?.into()),
            _ => return Err(invalid()),
        };
        Ok(Self { reach, parent, key: key.unbind(), test, expected })
    }

    fn find<'py>(
        &self,
        root: &Bound<'py, PyAny>,
        found: &[Bound<'py, PyAny>],
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (key, parent) = (self.key.bind(root.py()), || &found[self.parent]);
        Ok(match self.reach {
            Reach::Root => Some(root.clone()),
            Reach::Constant => Some(key.clone()),
            // An empty cell raises a `ValueError`.
            Reach::Attribute => parent().getattr(key.cast::<PyString>()?).ok(),
            Reach::Item => match parent().cast::<PyDict>() {
                Ok(dict) => dict.get_item(key)?,
                Err(_) => parent().get_item(key).ok(),
            },
            Reach::Index(index) => match parent().cast::<PyList>() {
                Ok(list) => list.get_item(index).ok(),
                Err(_) => parent().cast::<PyTuple>()?.get_item(index).ok(),
            },
            Reach::Call => Some(parent().call0()?),
            Reach::Apply => Some(key.call1((parent(),))?),
            Reach::Entries => {
                let entries = PyList::empty(root.py());
                for (key, value) in parent().cast::<PyDict>()? {
                    entries.append(key)?;
                    entries.append(value)?;
                }
                Some(entries.into_any())
            }
        })
    }

    fn holds(&self, object: &Bound<'_, PyAny>, found: &[Bound<'_, PyAny>]) -> PyResult<bool> {
        let expected = self.expected.bind(object.py());
        let has_type = || std::ptr::eq(object.get_type_ptr().cast(), expected.as_ptr());
        let passes = || expected.call1((object,))?.is_truthy();
        Ok(match &self.test {
            Test::Any => true,
            Test::Is => object.is(expected),
            Test::Equal if object.is(expected) => true,
            Test::Equal if object.get_type_ptr() != expected.get_type_ptr() => false,
            Test::Equal => match (object.cast::<PyFloat>(), expected.cast::<PyFloat>()) {
                (Ok(left), Ok(right)) => left.value().to_bits() == right.value().to_bits(),
                _ => object.eq(expected)?,
            },
            Test::Type | Test::Instance => has_type(),
            Test::Sized(length) => has_type() && object.len()? == *length,
            Test::Keys => match object.cast_exact::<PyDict>() {
                Ok(dict) => has_keys(dict, expected.cast()?)?,
                Err(_) => false,
            },
            Test::Same(earlier) => object.is(&found[*earlier]),
            Test::Tensor(form, needs_grad) => {
                has_type()
                    && Tensor::of(object)?.is_some_and(|tensor| tensor.has_form(form))
                    && requires_grad(object)? == *needs_grad
            }
            Test::Passes => passes()?,
            Test::PassesIfResized(known) => {
                let length = object.len()?;
                let holds = length == known.load(Relaxed) || passes()?;
                if holds {
                    known.store(length, Relaxed);
                }
                holds
            }
        })
    }
}

fn has_keys(dict: &Bound<'_, PyDict>, keys: &Bound<'_, PyTuple>) -> PyResult<bool> {
    if dict.len() != keys.len() {
        return Ok(false);
    }
    for ((key, _), expected) in dict.iter().zip(keys.iter_borrowed()) {
        let is_same =
            key.is(&*expected) || (key.is_exact_instance_of::<PyString>() && key.eq(expected)?);
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
}

fn requires_grad(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy()
}
