//! Runs a step on torch's own memory.
//!
//! A run is given a list of Python objects. Each slot's binding says which of them it takes.

use std::ops::Range;

use graphc::hosted;
use graphc_ir::graph::{Rule, Slot};
use graphc_ir::{DType, TensorType};
use graphc_runtime::{Buffer, Timings};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList};

use super::dlpack::Tensor;
use super::machine::locked;
use super::program::BRANCH;
use super::step::{Clock, Step};
use crate::error::{CheckFailed, IndexOutOfRange, OtherBranch, Overlap, raise};

#[derive(FromPyObject)]
enum Binding {
    /// A tensor, which is used where it is.
    Tensor(usize),
    /// One object for each element, which is copied: a number, or a tensor of one float. If the
    /// slot is written, such a tensor gets the new value. That is how torch counts steps.
    Elements(Vec<usize>),
}

#[pyclass(frozen, module = "graphc._native")]
pub struct Runner {
    step: Py<Step>,
    bindings: Vec<Binding>,
    /// The element type and the count of elements of each slot.
    sizes: Vec<(DType, usize)>,
    /// Each makes an empty tensor for one output.
    outputs: Vec<Py<PyAny>>,
    /// Is called with the tensors that a run has changed.
    changed: Py<PyAny>,
}

/// The memory of one run. It holds each tensor, so that none is freed while the kernels run.
#[derive(Default)]
struct Lent<'py> {
    addresses: Vec<usize>,
    /// The elements of the slots that are copied, a word each.
    words: Vec<u64>,
    /// Which word goes back to which float.
    counts: Vec<(usize, Bound<'py, PyAny>)>,
    read: Vec<Bound<'py, PyAny>>,
    written: Vec<Bound<'py, PyAny>>,
}

#[pymethods]
impl Runner {
    #[new]
    fn new(
        step: Py<Step>,
        bindings: Vec<Binding>,
        outputs: Vec<Py<PyAny>>,
        changed: Py<PyAny>,
    ) -> PyResult<Self> {
        let graph = hosted::graph(&step.get().plan);
        let suits = |(binding, slot): (&Binding, &Slot)| match binding {
            Binding::Tensor(_) => true,
            Binding::Elements(all) => {
                all.len() == slot.ty.elements() && (all.len() == 1 || slot.ty.dtype.bytes() == 8)
            }
        };
        if (bindings.len(), outputs.len()) != (graph.slots.len(), graph.outputs.len())
            || !bindings.iter().zip(&graph.slots).all(suits)
        {
            return Err(raise("a fault in graphc: the bindings do not suit the step"));
        }
        let sizes = graph.slots.iter().map(|slot| (slot.ty.dtype, slot.ty.elements())).collect();
        Ok(Self { step, bindings, sizes, outputs, changed })
    }

    /// Runs the step, and appends the list of its outputs to `objects`. A signal's handler can
    /// raise as soon as this returns, and the caller can then still tell that the step has run.
    fn run(&self, objects: &Bound<'_, PyList>, clock: Option<PyRefMut<'_, Clock>>) -> PyResult<()> {
        let (py, step) = (objects.py(), self.step.get());
        let graph = hosted::graph(&step.plan);
        let outputs = self.outputs.iter().map(|make| make.bind(py).call0());
        let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
        let places = (outputs.iter().zip(&graph.outputs))
            .map(|(tensor, (name, value))| {
                let ty = &graph[*value].ty;
                address(tensor, (ty.dtype, ty.elements())).ok_or_else(|| unusable(name, ty))
            })
            .collect::<PyResult<Vec<_>>>()?;
        let lent = self.lend(objects)?;
        let mut timings = clock.is_some().then(Timings::default);
        let addresses = &lent.addresses;
        py.detach(|| {
            let machine = step.machine.get();
            let mut arena = locked(&machine.arena);
            if arena.len() < step.tables.arena_bytes {
                *arena = Buffer::default();
                *arena = Buffer::zeroed(step.tables.arena_bytes)
                    .map_err(|cause| raise(format!("out of memory: {cause}")))?;
            }
            let (mut executable, mut pool) = (locked(&step.executable), locked(&machine.pool));
            // SAFETY: `lend` checked each slot's size, alignment and overlap, and holds its tensor.
            unsafe { executable.run_lent(&mut pool, &mut arena, addresses, timings.as_mut()) }
                .map_err(|error| match hosted::run_error(&step.plan, error) {
                    (error, None) => raise(error),
                    (error, Some(check)) if matches!(check.rule, Rule::InRange { .. }) => {
                        IndexOutOfRange::new_err(error.to_string())
                    }
                    (error, Some(check))
                        if graph.origins[check.origin.index()].operation == BRANCH =>
                    {
                        OtherBranch::new_err(error.to_string())
                    }
                    (error, Some(_)) => CheckFailed::new_err(error.to_string()),
                })?;
            for (&place, range) in places.iter().zip(&step.tables.outputs) {
                let bytes = &arena.bytes()[range.clone()];
                if !bytes.is_empty() {
                    // SAFETY: the tensor has the output's type, and nothing else has seen it.
                    unsafe { bytes.as_ptr().copy_to_nonoverlapping(place as *mut u8, bytes.len()) };
                }
            }
            PyResult::Ok(())
        })?;
        for (word, tensor) in &lent.counts {
            set_float(tensor, lent.words[*word] as i64 as f64)?;
        }
        if let (Some(mut clock), Some(timings)) = (clock, timings) {
            clock.add(self.step.bind(py), timings);
        }
        objects.append(outputs)?;
        if !lent.written.is_empty() {
            self.changed.call1(py, (lent.written,))?;
        }
        Ok(())
    }
}

impl Runner {
    fn lend<'py>(&self, objects: &Bound<'py, PyList>) -> PyResult<Lent<'py>> {
        let step = self.step.get();
        let slots = &hosted::graph(&step.plan).slots;
        let (mut lent, mut copied) = (Lent::default(), Vec::new());
        let mut ranges = Vec::with_capacity(slots.len());
        lent.addresses.reserve(slots.len());
        lent.written.reserve(slots.len());
        for (index, (binding, slot)) in self.bindings.iter().zip(slots).enumerate() {
            let table = step.tables.slots[index];
            match binding {
                Binding::Tensor(place) => {
                    let tensor = objects.get_item(*place)?;
                    let start = address(&tensor, self.sizes[index]);
                    let start = start.ok_or_else(|| unusable(&slot.name, &slot.ty))?;
                    lent.addresses.push(start);
                    ranges.extend((table.bytes > 0).then_some((start..start + table.bytes, index)));
                    if table.written { &mut lent.written } else { &mut lent.read }.push(tensor);
                }
                Binding::Elements(places) => {
                    copied.push((index, lent.words.len()));
                    lent.addresses.push(0);
                    for &place in places {
                        let object = objects.get_item(place)?;
                        lent.words.push(word(&object, slot.ty.dtype)?);
                        if table.written && Tensor::of(&object)?.is_some() {
                            lent.counts.push((lent.words.len() - 1, object));
                        }
                    }
                }
            }
        }
        let words = lent.words.as_mut_ptr();
        for (index, first) in copied {
            lent.addresses[index] = words.wrapping_add(first) as usize;
        }
        match overlap(ranges, |slot| step.tables.slots[slot].written) {
            Some([first, second]) => Err(Overlap::new_err(format!(
                "`{}` and `{}` share memory, and the step changes one of them",
                slots[first].name, slots[second].name
            ))),
            None => Ok(lent),
        }
    }
}

/// Two slots that share bytes, of which at least one is written.
fn overlap(
    mut ranges: Vec<(Range<usize>, usize)>,
    is_written: impl Fn(usize) -> bool,
) -> Option<[usize; 2]> {
    ranges.sort_unstable_by_key(|(range, _)| range.start);
    // The end and the slot that reach furthest so far: of all, and of the written ones.
    let (mut any, mut written) = ((0, 0), (0, 0));
    for (range, slot) in ranges {
        let (end, other) = if is_written(slot) { any } else { written };
        if range.start < end {
            return Some([other, slot]);
        }
        any = any.max((range.end, slot));
        if is_written(slot) {
            written = written.max((range.end, slot));
        }
    }
    None
}

fn address(object: &Bound<'_, PyAny>, size: (DType, usize)) -> Option<usize> {
    Tensor::of(object).ok()?.filter(|tensor| tensor.dense() == Some(size)).map(|t| t.address)
}

fn unusable(name: &str, ty: &TensorType) -> PyErr {
    raise(format!("`{name}` must be a contiguous {ty} tensor on the CPU"))
}

/// An element of type `dtype`, at the start of a word.
fn word(object: &Bound<'_, PyAny>, dtype: DType) -> PyResult<u64> {
    let mut bytes = [0; 8];
    let scalar = match (dtype, object.cast::<PyInt>()) {
        (DType::I64, Ok(integer)) => graphc_ir::Scalar::I64(integer.extract()?),
        _ => graphc_ir::Scalar::from_f64(dtype, float(object)?),
    };
    scalar.write(&mut bytes[..dtype.bytes()]);
    Ok(u64::from_ne_bytes(bytes))
}

fn float(object: &Bound<'_, PyAny>) -> PyResult<f64> {
    match Tensor::of(object)?.and_then(|tensor| Some((tensor.dense()?, tensor.address))) {
        // SAFETY: `dense` vouches for one aligned element of that type.
        Some(((DType::F32, 1), address)) => Ok(unsafe { *(address as *const f32) }.into()),
        // SAFETY: as above.
        Some(((DType::F64, 1), address)) => Ok(unsafe { *(address as *const f64) }),
        _ => object.extract(),
    }
}

fn set_float(object: &Bound<'_, PyAny>, value: f64) -> PyResult<()> {
    match Tensor::of(object)?.and_then(|tensor| Some((tensor.dense()?, tensor.address))) {
        // SAFETY: `dense` vouches for one aligned element of that type.
        Some(((DType::F32, 1), address)) => unsafe { *(address as *mut f32) = value as f32 },
        // SAFETY: as above.
        Some(((DType::F64, 1), address)) => unsafe { *(address as *mut f64) = value },
        _ => _ = object.call_method1("fill_", (value,))?,
    }
    Ok(())
}
