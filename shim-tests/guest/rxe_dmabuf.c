// SPDX-License-Identifier: GPL-2.0
/*
 * Gives soft-RoCE the dma-buf verb. For the test guest only (Linux 6.12); it never ships.
 *
 * The RDMA core imports the dma-buf, with its own checks, as it does for a NIC that pins. rxe can
 * only build a region from user addresses, so the imported pages are mapped into the caller for the
 * length of that one call.
 */
#include <linux/anon_inodes.h>
#include <linux/dma-mapping.h>
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

/* rxe does no DMA, and so has no device that could attach to a dma-buf. */
static struct platform_device *importer;
static int (*rxe_deregister)(struct ib_mr *, struct ib_udata *);
static DEFINE_XARRAY(imports_by_region);

static int map_import(struct file *file, struct vm_area_struct *area)
{
	struct ib_umem_dmabuf *import = file->private_data;
	unsigned long address = area->vm_start;
	struct sg_page_iter page;

	for_each_sgtable_page(import->sgt, &page, import->umem.address >> PAGE_SHIFT) {
		int error = vm_insert_page(area, address, sg_page_iter_page(&page));

		address += PAGE_SIZE;
		if (error || address == area->vm_end)
			return error;
	}
	return -EINVAL;
}

static const struct file_operations import_file = { .owner = THIS_MODULE, .mmap = map_import };

static struct ib_mr *region_over(struct ib_pd *pd, struct ib_umem_dmabuf *import, u64 iova, int access)
{
	size_t span = PAGE_ALIGN(ib_umem_offset(&import->umem) + import->umem.length);
	struct file *file = anon_inode_getfile("rxe_dmabuf", &import_file, import, O_RDWR);
	unsigned long mapping;
	struct ib_mr *region;

	if (IS_ERR(file))
		return ERR_CAST(file);
	mapping = vm_mmap(file, 0, span, PROT_READ | PROT_WRITE, MAP_SHARED, 0);
	fput(file);
	if (IS_ERR_VALUE(mapping))
		return ERR_PTR(mapping);
	region = pd->device->ops.reg_user_mr(pd, mapping + ib_umem_offset(&import->umem),
					     import->umem.length, iova, access, NULL);
	vm_munmap(mapping, span);
	return region;
}

static struct ib_mr *register_dmabuf(struct ib_pd *pd, u64 offset, u64 length, u64 iova, int fd,
				     int access, struct uverbs_attr_bundle *unused)
{
	struct ib_umem_dmabuf *import;
	struct ib_mr *region;

	import = ib_umem_dmabuf_get_pinned_with_dma_device(pd->device, &importer->dev, offset,
							   length, fd, access);
	if (IS_ERR(import))
		return ERR_CAST(import);
	region = region_over(pd, import, iova, access);
	if (IS_ERR(region)) {
		ib_umem_release(&import->umem);
		return region;
	}
	/* The core sets these for a plain region, and leaves them to the driver here. */
	region->iova = iova;
	region->length = length;
	xa_store(&imports_by_region, (unsigned long)region, import, GFP_KERNEL | __GFP_NOFAIL);
	return region;
}

static int deregister(struct ib_mr *region, struct ib_udata *udata)
{
	/* Taken out first, since a new region can have the same address as soon as this is freed. */
	struct ib_umem_dmabuf *import = xa_erase(&imports_by_region, (unsigned long)region);
	int error = rxe_deregister(region, udata);

	if (import && error)
		xa_store(&imports_by_region, (unsigned long)region, import, GFP_KERNEL | __GFP_NOFAIL);
	else if (import)
		ib_umem_release(&import->umem);
	return error;
}

static int extend_device(struct ib_device *device)
{
	if (device->ops.driver_id != RDMA_DRIVER_RXE)
		return -EOPNOTSUPP;
	rxe_deregister = device->ops.dereg_mr;
	device->ops.dereg_mr = deregister;
	device->ops.reg_user_mr_dmabuf = register_dmabuf;
	return 0;
}

static struct ib_client client = { .name = "rxe_dmabuf", .add = extend_device };

/* There is no exit function: live devices point into this module. */
static int __init start(void)
{
	importer = platform_device_register_simple("rxe_dmabuf", PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(importer))
		return PTR_ERR(importer);
	return dma_coerce_mask_and_coherent(&importer->dev, DMA_BIT_MASK(64)) ?: ib_register_client(&client);
}

module_init(start);
MODULE_DESCRIPTION("dma-buf registration for soft-RoCE, for tests");
MODULE_IMPORT_NS(DMA_BUF);
MODULE_LICENSE("GPL");
