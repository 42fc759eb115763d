/* Algorithm 1 as a textbook has it: a Sherman-Morrison update of the inverse, and no checks.
   The ridge, the norm bounds and the context bound are 1. Returns the total dose. */
#include <math.h>
#include <stdlib.h>

double run(long rounds, long d, const double *restrict contexts, const double *restrict efficacy,
           const double *restrict toxicity, double noise, double threshold, double delta) {
    double *restrict inverse = calloc(d * d, sizeof(double)), *restrict u = calloc(d, sizeof(double));
    double *restrict theta = calloc(d, sizeof(double)), *restrict mu = calloc(d, sizeof(double));
    const double margin = noise * sqrt(2 * log(1 / delta)), risk = delta / 10;
    double total = 0;
    long dosed = 0;
    for (long i = 0; i < d; i++) inverse[i * d + i] = 1;

    for (long t = 0; t < rounds; t++) {
        const double *x = contexts + t * d;
        double q = 0, benefit = 0, harm = 0;
        for (long i = 0; i < d; i++) {
            double sum = 0;
            for (long j = 0; j < d; j++) sum += inverse[i * d + j] * x[j];
            u[i] = sum;
            q += sum * x[i];
            benefit += theta[i] * x[i];
            harm += mu[i] * x[i];
        }
        const double width = (noise * sqrt(d * log((1 + dosed) / risk)) + 1) * sqrt(q);
        if (benefit + width < 0) continue;
        total += threshold / fmax(threshold, (dosed ? harm + width : 1) + margin);

        const double s = 1 / (1 + q);
        for (long i = 0; i < d; i++) {
            for (long j = 0; j < d; j++) inverse[i * d + j] -= s * u[i] * u[j];
            theta[i] += s * (efficacy[t] - benefit) * u[i];
            mu[i] += s * (toxicity[t] - harm) * u[i];
        }
        dosed++;
    }
    free(inverse), free(u), free(theta), free(mu);
    return total;
}
