/* A library that has nothing to do with UCX, for the user to preload or open. */
void unrelated(void);

void unrelated(void)
{
}
