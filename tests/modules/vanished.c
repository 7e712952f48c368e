/* A library that a faulty module needs, and that the loader will not find. */
void vanished(void);

void vanished(void)
{
}
