/* A library that has nothing to do with UCX, for the user to preload or open. */
const int unrelated = 1;
