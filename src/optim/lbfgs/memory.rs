//! What L-BFGS keeps between calls. It lies in the model's variables, so a checkpoint has it.

use crate::{DType, Init, Model, Param, Result, State, View};

/// The names of those variables, and the parameters as one long vector.
pub struct Memory<'a> {
    pub name: &'a str,
    pub params: &'a [Param],
}

/// How far the method has come.
pub struct Progress {
    pub iterations: usize,
    /// How many pairs have been stored. Each takes the place of the oldest once all are taken.
    pub pairs: usize,
    /// The last move, and the gradient before it.
    pub last_move: Vec<f64>,
    pub last_gradient: Vec<f64>,
}

impl Memory<'_> {
    /// Of all the vectors: `f64` if any parameter is.
    pub fn dtype(&self) -> DType {
        let is_wide = self.params.iter().any(|param| param.dtype() == DType::F64);
        if is_wide { DType::F64 } else { DType::F32 }
    }

    #[track_caller]
    pub fn number(&self, what: &str) -> State {
        State::new(format!("{}.{what}", self.name), [], Init::constant(0.0)).with_dtype(DType::F64)
    }

    #[track_caller]
    pub fn vector(&self, what: &str) -> State {
        let length = self.params.iter().map(|param| param.shape().iter().product::<usize>()).sum();
        State::new(format!("{}.{what}", self.name), [length], Init::constant(0.0))
            .with_dtype(self.dtype())
    }

    pub fn read_number(&self, model: &mut Model<'_>, what: &str) -> Result<f64> {
        Ok(model.get(&self.number(what))?.scalar())
    }

    pub fn read(&self, model: &mut Model<'_>, what: &str) -> Result<Vec<f64>> {
        Ok(widened(model.get(&self.vector(what))?))
    }

    pub fn write(&self, model: &mut Model<'_>, what: &str, numbers: &[f64]) -> Result<()> {
        let state = self.vector(what);
        with_view(numbers, state.dtype(), state.shape(), |view| model.set(&state, view))
    }

    pub fn position(&self, model: &mut Model<'_>) -> Result<Vec<f64>> {
        let mut position = Vec::new();
        for param in self.params {
            position.extend(widened(model.get(param)?));
        }
        Ok(position)
    }

    pub fn move_to(&self, model: &mut Model<'_>, mut position: &[f64]) -> Result<()> {
        self.params.iter().try_for_each(|param| {
            let own;
            (own, position) = position.split_at(param.shape().iter().product());
            with_view(own, param.dtype(), param.shape(), |view| model.set(param, view))
        })
    }

    pub fn progress(&self, model: &mut Model<'_>) -> Result<Progress> {
        Ok(Progress {
            iterations: self.read_number(model, "iterations")? as usize,
            pairs: self.read_number(model, "pairs")? as usize,
            last_move: self.read(model, "last_move")?,
            last_gradient: self.read(model, "last_gradient")?,
        })
    }

    pub fn keep(&self, model: &mut Model<'_>, progress: &Progress) -> Result<()> {
        model.set(&self.number("iterations"), progress.iterations as f64)?;
        model.set(&self.number("pairs"), progress.pairs as f64)?;
        self.write(model, "last_move", &progress.last_move)?;
        self.write(model, "last_gradient", &progress.last_gradient)
    }
}

fn widened(view: View<'_>) -> Vec<f64> {
    match view.dtype() {
        DType::F32 => view.as_slice::<f32>().iter().map(|&number| number.into()).collect(),
        DType::F64 => view.as_slice::<f64>().to_vec(),
        _ => view.to_array().into_iter().collect(),
    }
}

fn with_view<T>(
    numbers: &[f64],
    dtype: DType,
    shape: &[usize],
    act: impl FnOnce(View<'_>) -> T,
) -> T {
    match dtype {
        DType::F32 => act(View::new(&Vec::from_iter(numbers.iter().map(|&x| x as f32)), shape)),
        _ => act(View::new(numbers, shape)),
    }
}
