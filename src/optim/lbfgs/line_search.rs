//! How far to go along a direction: a search for the strong Wolfe conditions, by cubic interpolation.

use crate::Result;

/// The share of the decrease that the first slope promises, which a point must reach.
const DECREASE: f64 = 1e-4;
/// The share of the first slope that may be left at a point.
const CURVATURE: f64 = 0.9;
/// The search ends once no parameter could move further than this.
const RESOLUTION: f64 = 1e-9;

/// The loss at some distance along the direction.
#[derive(Clone)]
pub struct Point {
    pub distance: f64,
    pub loss: f64,
    /// The derivative of the loss along the direction.
    pub slope: f64,
    pub gradient: Vec<f64>,
}

/// Tries `distance`, and then at most `tries` others. `reach` is the direction's largest element.
pub fn search(
    start: &Point,
    distance: f64,
    reach: f64,
    tries: usize,
    mut evaluate: impl FnMut(f64) -> Result<Point>,
) -> Result<Point> {
    // A NaN counts as too high, so the search backs away from it.
    let has_decreased = |point: &Point| {
        point.loss <= start.loss + DECREASE * point.distance * start.slope
            && point.slope.is_finite()
    };
    let is_flat = |point: &Point| point.slope.abs() <= -CURVATURE * start.slope;

    // Goes ever further, until two points have an acceptable one between them.
    let (mut previous, mut point, mut tried) = (start.clone(), evaluate(distance)?, 0);
    let (near, far) = loop {
        if tried == tries {
            break (start.clone(), point);
        } else if !has_decreased(&point) || tried > 1 && point.loss >= previous.loss {
            break (previous, point);
        } else if is_flat(&point) {
            return Ok(point);
        } else if point.slope >= 0.0 {
            break (previous, point);
        }
        let least = point.distance + 0.01 * (point.distance - previous.distance);
        let next = evaluate(cubic_minimum(&previous, &point, least, 10.0 * point.distance))?;
        (previous, point, tried) = (point, next, tried + 1);
    };

    let is_far_better = far.loss < near.loss && far.slope.is_finite();
    let (mut best, mut other) = if is_far_better { (far, near) } else { (near, far) };
    let mut was_at_an_end = false;
    for _ in tried..tries {
        let (low, high) = (best.distance.min(other.distance), best.distance.max(other.distance));
        if (high - low) * reach < RESOLUTION {
            break;
        }
        // Twice near an end, the interval would hardly shrink, so the second try keeps its distance.
        let (guess, margin) = (cubic_minimum(&best, &other, low, high), 0.1 * (high - low));
        let inner = guess.max(low + margin).min(high - margin);
        was_at_an_end = inner != guess && !was_at_an_end && low < guess && guess < high;
        let point = evaluate(if was_at_an_end { guess } else { inner })?;
        if !has_decreased(&point) || point.loss >= best.loss {
            other = point;
        } else if is_flat(&point) {
            return Ok(point);
        } else if point.slope * (other.distance - best.distance) >= 0.0 {
            other = std::mem::replace(&mut best, point);
        } else {
            best = point;
        }
    }
    Ok(best)
}

/// Where the cubic with these two losses and slopes is least, from `low` to `high`. If it has no
/// minimum, the middle.
fn cubic_minimum(a: &Point, b: &Point, low: f64, high: f64) -> f64 {
    let span = b.distance - a.distance;
    let bend = a.slope + b.slope - 3.0 * (b.loss - a.loss) / span;
    let root = (bend * bend - a.slope * b.slope).sqrt().copysign(span);
    let least = b.distance - span * (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root);
    if least.is_nan() { 0.5 * (low + high) } else { least.max(low).min(high) }
}
