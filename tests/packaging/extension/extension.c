/* A downstream extension: echo(data) sends the bytes to its own worker. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <ucp/api/ucp.h>

static bool finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return request == NULL;
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    return status == UCS_OK;
}

static bool send_to_self(ucp_worker_h worker, const char *from, char *to, size_t length)
{
    const ucp_request_param_t plain = {0};
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_address_t *address;
    size_t address_length;
    ucp_ep_h ep;
    if (ucp_worker_get_address(worker, &address, &address_length) != UCS_OK)
        return false;
    params.address = address;
    ucs_status_t status = ucp_ep_create(worker, &params, &ep);
    ucp_worker_release_address(worker, address);
    return status == UCS_OK && finish(worker, ucp_tag_send_nbx(ep, from, length, 1, &plain)) &&
           finish(worker, ucp_tag_recv_nbx(worker, to, length, 1, UINT64_MAX, &plain));
}

/* Returns the minor version of the headers that it was built with, and the bytes received. */
static PyObject *echo(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *data;
    char received[64];
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "y#", &data, &length))
        return NULL;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    if ((size_t)length > sizeof received || ucp_init(&params, NULL, &context) != UCS_OK)
        return PyErr_Format(PyExc_RuntimeError, "cannot start");
    bool done = ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK;
    if (done) {
        done = send_to_self(worker, data, received, (size_t)length);
        ucp_worker_destroy(worker);
    }
    ucp_cleanup(context);
    return done ? Py_BuildValue("iy#", UCP_API_MINOR, received, length)
                : PyErr_Format(PyExc_RuntimeError, "cannot send");
}

PyMODINIT_FUNC PyInit_extension(void);

PyMODINIT_FUNC PyInit_extension(void)
{
    static PyMethodDef methods[] = {{"echo", echo, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "extension",
                                 .m_methods = methods};
    return PyModule_Create(&module);
}
