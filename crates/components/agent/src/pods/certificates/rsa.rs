//! Generates RSA keys, which ring can use but not make.

use std::num::NonZeroU32;

use anyhow::Context;
use crypto_bigint::BoxedUint;
use crypto_primes::hazmat::SmallFactorsSieve;
use crypto_primes::{Flavor, is_prime};
use num_bigint::BigUint;

const PUBLIC_EXPONENT: u32 = 65537;

/// Returns that many secret random bytes.
type RandomBytes = dyn Fn(usize) -> anyhow::Result<Vec<u8>>;

/// Returns an RSAPrivateKey in DER, as in RFC 8017, appendix A.1.2.
pub(super) fn generate(modulus_bits: u32, random_bytes: &RandomBytes) -> anyhow::Result<Vec<u8>> {
    let p = random_prime(modulus_bits / 2, random_bytes)?;
    let q = random_prime(modulus_bits / 2, random_bytes)?;
    let e = BigUint::from(PUBLIC_EXPONENT);
    let d = e.modinv(&((&p - 1_u8) * (&q - 1_u8))).context("the exponent has no inverse")?;
    let coefficient = q.modinv(&p).context("the primes are equal")?;
    let integers = [&BigUint::ZERO, &(&p * &q), &e, &d, &p, &q, &(&d % (&p - 1_u8)), &(&d % (&q - 1_u8)), &coefficient];
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|all| {
            integers.iter().for_each(|each| all.next().write_bigint_bytes(&each.to_bytes_be(), true));
        });
    }))
}

/// Returns a prime `p` for which the public exponent does not divide `p - 1`.
fn random_prime(bits: u32, random_bytes: &RandomBytes) -> anyhow::Result<BigUint> {
    let mut start = random_bytes(bits as usize / 8)?;
    // With their two highest bits set, the product of two primes has exactly twice their length.
    start[0] |= 0xc0;
    let length = NonZeroU32::new(bits).context("a prime needs a length")?;
    let candidates = SmallFactorsSieve::new(BoxedUint::from_be_slice_vartime(&start), length, false);
    let primes = candidates.ok().into_iter().flatten().filter(|candidate| is_prime(Flavor::Any, candidate));
    let mut primes = primes.map(|prime| BigUint::from_bytes_be(&prime.to_be_bytes()));
    primes.find(|prime| prime % PUBLIC_EXPONENT != BigUint::from(1_u8)).context("found no prime")
}
