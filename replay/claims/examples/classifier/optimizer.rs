//! Multiple-instance logistic regression, fitted with AdaGrad, feature dropout and averaging.

use alibi_claims::classifier::encode_weights;
use foldhash::HashMap;

use crate::dataset::{Example, Source};

const EPOCH_COUNT: usize = 7;
/// One run's scores depend on the order of its examples, so the weights are the mean of several.
const RUN_COUNT: u8 = 4;
const LEARNING_RATE: f32 = 0.08;
/// The initial sum of squared gradients. It keeps the steps of rarely wrong features small.
const INITIAL_ACCUMULATOR: f32 = 2.0;
/// Out of 256. Dropout spreads weight over redundant features, which helps with unseen words.
const DROPOUT_RATE: u8 = 64;
/// Smaller weights are pruned, and `PRUNED_EPOCH_COUNT` more epochs compensate for them.
const MIN_WEIGHT: f32 = 0.07;
const PRUNED_EPOCH_COUNT: usize = 3;
/// Most examples are background ones, so an epoch fits only one in this many of them.
const BACKGROUND_SAMPLING_INTERVAL: u8 = 4;
/// Added to the score of an anchor that the grammar accepts when selecting the true anchor.
const GRAMMAR_BONUS: f32 = 1.0;

/// An example, with the parameter indexes of each anchor's features.
type EncodedExample<'a> = (&'a Example, Vec<Vec<usize>>);

#[derive(Clone, Copy)]
struct Parameter {
    feature: u32,
    weight: f32,
    accumulator: f32,
    is_pruned: bool,
}

struct Optimizer {
    parameters: Vec<Parameter>,
    rng: fastrand::Rng,
    /// The parameter indexes that dropout retained in the current step.
    retained: Vec<usize>,
}

/// Returns the encoded weights. The result depends only on `examples` and their order.
pub fn fit_weights(examples: &[&Example]) -> Vec<u8> {
    let mut parameters = Vec::new();
    let mut indexes = HashMap::default();
    let mut intern_feature = |&feature: &u32| {
        *indexes.entry(feature).or_insert_with(|| {
            let accumulator = INITIAL_ACCUMULATOR;
            parameters.push(Parameter { feature, weight: 0.0, accumulator, is_pruned: false });
            parameters.len() - 1
        })
    };
    let mut encoded: Vec<EncodedExample> = Vec::new();
    for &example in examples {
        let anchors = example.anchors.iter();
        let anchors =
            anchors.map(|anchor| anchor.features.iter().map(&mut intern_feature).collect());
        encoded.push((example, anchors.collect()));
    }
    let mut optimizer =
        Optimizer { parameters, rng: fastrand::Rng::with_seed(1), retained: Vec::new() };
    optimizer.fit_average(&mut encoded, EPOCH_COUNT);
    optimizer.prune_weights();
    optimizer.fit_average(&mut encoded, PRUNED_EPOCH_COUNT);
    let retained = optimizer.parameters.iter().filter(|parameter| !parameter.is_pruned);
    encode_weights(retained.map(|parameter| (parameter.feature, parameter.weight)).collect())
}

impl Optimizer {
    /// Fits `RUN_COUNT` copies of the parameters for `epoch_count` epochs, and keeps their mean.
    fn fit_average(&mut self, examples: &mut [EncodedExample], epoch_count: usize) {
        let initial_parameters = self.parameters.clone();
        let mut means = initial_parameters.clone();
        means.iter_mut().for_each(|mean| (mean.weight, mean.accumulator) = (0.0, 0.0));
        for _ in 0..RUN_COUNT {
            self.parameters.copy_from_slice(&initial_parameters);
            (0..epoch_count).for_each(|_| self.fit_epoch(examples));
            for (mean, parameter) in means.iter_mut().zip(&self.parameters) {
                mean.weight += parameter.weight / f32::from(RUN_COUNT);
                mean.accumulator += parameter.accumulator / f32::from(RUN_COUNT);
            }
        }
        self.parameters = means;
    }

    fn fit_epoch(&mut self, examples: &mut [EncodedExample]) {
        self.rng.shuffle(examples);
        for (example, anchors) in examples {
            let is_background = matches!(example.source, Source::Background { .. });
            if !is_background || self.rng.u8(..BACKGROUND_SAMPLING_INTERVAL) == 0 {
                self.fit_example(example, anchors);
            }
        }
    }

    fn fit_example(&mut self, example: &Example, anchors: &[Vec<usize>]) {
        let importance = match example.source {
            Source::Background { .. } => 0.04 * f32::from(BACKGROUND_SAMPLING_INTERVAL),
            Source::Compound => 0.3,
            Source::Summary { .. } => 0.7,
            Source::Segment { .. } => 1.0,
            Source::Written { .. } => 1.5,
        };
        if !example.is_positive {
            return anchors.iter().for_each(|anchor| self.apply_gradient(anchor, 0.0, importance));
        }
        let scored = anchors.iter().zip(&example.anchors).map(|(indexes, anchor)| {
            let bonus = if anchor.is_accepted_by_grammar { GRAMMAR_BONUS } else { 0.0 };
            (self.sum_weights(indexes) + bonus, indexes)
        });
        if let Some((_, anchor)) = scored.max_by(|first, second| first.0.total_cmp(&second.0)) {
            self.apply_gradient(anchor, 1.0, importance);
        }
    }

    fn sum_weights(&self, indexes: &[usize]) -> f32 {
        indexes.iter().map(|&index| self.parameters[index].weight).sum()
    }

    fn apply_gradient(&mut self, indexes: &[usize], target: f32, importance: f32) {
        self.retained.clear();
        self.retained.extend(indexes.iter().filter(|_| self.rng.u8(..) >= DROPOUT_RATE));
        let score = self.sum_weights(&self.retained) / (1.0 - f32::from(DROPOUT_RATE) / 256.0);
        let gradient = importance * (1.0 / (1.0 + (-score).exp()) - target);
        if gradient.abs() < 1e-3 {
            return;
        }
        for &index in &self.retained {
            let parameter = &mut self.parameters[index];
            if !parameter.is_pruned {
                parameter.accumulator += gradient * gradient;
                parameter.weight -= LEARNING_RATE * gradient / parameter.accumulator.sqrt();
            }
        }
    }

    fn prune_weights(&mut self) {
        for parameter in &mut self.parameters {
            if parameter.weight.abs() < MIN_WEIGHT {
                parameter.weight = 0.0;
                parameter.is_pruned = true;
            }
        }
    }
}
