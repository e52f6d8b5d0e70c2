/* faults.h - what goes wrong in a run. Each seed draws its own few kinds, so that rare mixes get their turn.
 */
#ifndef TESTS_SIM_FAULTS_H
#define TESTS_SIM_FAULTS_H

#include <stdbool.h>

typedef void fault(void);

void faults_calm_weather(void);
/* With the operator, members come and go as well. */
void faults_begin(bool with_operator);
/* One more kind, until the faults end. */
void faults_add(fault *strike, unsigned weight);
/* One fault, which ends by itself. It does not wait. */
void faults_strike(void);
/* Mends the network and starts every node. Clocks stay wrong. */
void faults_end(void);

#endif
