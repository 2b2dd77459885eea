//! Operations that change only where gradients go.

use super::autograd::{Kind, Saves, Sharing};
use super::{Call, Operation, op};
use crate::compose::{Derivative, Term};
use crate::signature::{Result, refuse};

pub fn operations() -> Vec<Operation> {
    vec![
        op("detach", "input", |c| Ok(c.tensor("input")?.detach()))
            .saving(Saves::NoGradient)
            .viewing(|_| Sharing::InOrder)
            .of_kind(Kind::Detach)
            .keeping_masks(),
        op("requires_grad", "input", |c| c.float("input"))
            .saving(Saves::Nothing)
            .of_kind(Kind::RequiresGrad),
        op("upstream_gradient", "input", |c| Ok(c.float("input")?.filled(0.0).detach()))
            .saving(Saves::NoGradient)
            .of_kind(Kind::Like),
        op("with_gradient", "input, upstream, inputs, gradients", with_gradient)
            .saving(Saves::NoGradient)
            .but("inputs", Saves::Custom),
    ]
}

/// `gradients` are computed from `upstream`, which stands for the result's gradient in any pass.
fn with_gradient<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.float("input")?;
    let upstream = call.shaped("upstream", x.dtype(), &x.shape())?.value;
    let (inputs, gradients) = (call.tensors("inputs")?, call.tensors("gradients")?);
    call.require("gradients", gradients.len() == inputs.len(), "one tensor for each of `inputs`")?;
    if let Some((input, gradient)) =
        inputs.iter().zip(&gradients).find(|(input, gradient)| input.ty() != gradient.ty())
    {
        refuse!(Shape, "is given {} as the gradient of {}", gradient.ty(), input.ty());
    }
    let [inputs, gradients] =
        [inputs, gradients].map(|terms| terms.iter().map(|term| term.value).collect());
    Ok(x.differentiated_by(Derivative::Traced { inputs, upstream, gradients }))
}
