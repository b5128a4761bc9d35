//! Seeded mutations of sample texts, for the parsers that are Proctor's own.

const CASES: usize = 5000;
const ODDITIES: [&str; 14] = [
    "\r",
    "\n",
    "\0",
    "\u{feff}",
    "é",
    "İ",
    "🦀",
    "\"",
    "-1",
    "18446744073709551615",
    "1e999",
    "null",
    "[]",
    "{}",
];

/// Each case is a sample with a few pieces cut, repeated, spliced in from another, or replaced by an oddity.
pub fn mutations<'a>(samples: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    let mut random = fastrand::Rng::with_seed(1);
    (0..CASES).map(move |_| {
        let mut text = samples[random.usize(..samples.len())].to_owned();
        for _ in 0..random.usize(1..4) {
            let other = samples[random.usize(..samples.len())];
            let [place, piece] = [&*text, other].map(|text| {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                start..text.floor_char_boundary(start + random.usize(..3).pow(5))
            });
            let new = match random.u8(..4) {
                0 => String::new(),
                1 => text[place.clone()].repeat(random.usize(2..40)),
                2 => other[piece].into(),
                _ => ODDITIES[random.usize(..ODDITIES.len())].into(),
            };
            text.replace_range(place, &new);
        }
        text
    })
}
