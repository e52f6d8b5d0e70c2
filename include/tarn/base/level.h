/* level.h - the feature level: which formats and calls a release writes. It reads those of every earlier
 * level too. Nodes of different levels do not talk to each other. */
#ifndef TARN_BASE_LEVEL_H
#define TARN_BASE_LEVEL_H

#define FEATURE_LEVEL 2

#endif
